"""A real botocore client, whose requests are answered before they are sent."""

import io
import os
import time
from email.utils import formatdate

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from dlmatrix.runners.aws.client import Aws
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.redaction import Redactor
from tests.project import laptop_environment

IDENTITY = """<Reply><GetCallerIdentityResult>
<Account>1</Account><Arn>arn:aws:sts::1:assumed-role/tester/session-7</Arn>
</GetCallerIdentityResult></Reply>"""
REFUSAL = "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code><Message>No.</Message></Error></ErrorResponse>"


@pytest.fixture(autouse=True)
def _dummy_credentials(tmp_path, monkeypatch):
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    monkeypatch.setattr(os, "environ", laptop_environment(tmp_path) | keys)


def aws_answering(status, body, our_lead_seconds=0):
    def reply(request, **_):
        headers = {"date": formatdate(time.time() - our_lead_seconds, usegmt=True)}
        return AWSResponse(request.url, status, headers, HTTPResponse(io.BytesIO(body.encode()), preload_content=False))

    aws = Aws("us-west-2", Redactor({}), NEVER)
    aws.client("sts", "us-west-2").meta.events.register("before-send", reply)
    return aws


def test_a_role_is_the_same_owner_in_every_session():
    assert aws_answering(200, IDENTITY).caller.owner == "arn:aws:sts::1:assumed-role/tester"


@pytest.mark.parametrize(("lead", "warning"), [(840, "14 min ahead of"), (-840, "14 min behind"), (0, None)])
def test_the_time_is_awss(lead, warning):
    aws = aws_answering(200, IDENTITY, lead)

    assert aws.now().timestamp() == pytest.approx(time.time() - lead, abs=30)
    assert aws.clock_warning == (warning and f"This machine's clock is {warning} AWS's. Set it right.")


@pytest.mark.parametrize(("lead", "remedy"), [(-7200, "clock is 120 min behind"), (0, "Log in again")])
def test_a_refused_signature_is_blamed_on_its_cause(lead, remedy):
    with pytest.raises(NoVerdict, match=remedy):
        _ = aws_answering(403, REFUSAL, lead).caller


def test_credentials_that_cannot_be_renewed_are_an_error_with_a_remedy():
    os.environ["AWS_CREDENTIAL_EXPIRATION"] = "2020-01-01T00:00:00Z"
    with pytest.raises(NoVerdict, match=r"expired.*log in again"):
        _ = aws_answering(200, IDENTITY).caller
