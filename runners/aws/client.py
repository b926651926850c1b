"""Talking to AWS: clients, who we are, retries, and errors in plain words."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.redaction import Redactor
from dlmatrix.runners.support.waiting import OUTAGE_SECONDS, polls

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client

T = TypeVar("T")
ErrorTest = Callable[[BaseException], bool]
AWS_ERRORS = (exceptions.ClientError, exceptions.BotoCoreError, ResponseParserError)

_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException"}
_BAD_CREDENTIALS = {
    *("AuthFailure", "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "RequestExpired"),
    *("SignatureDoesNotMatch", "UnrecognizedClientException", "InvalidSignatureException", "RequestTimeTooSkewed"),
}
DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)
# How long each kind of trouble is worth retrying, in seconds.
_THROTTLED_PATIENCE = 600
_UNREACHABLE_PATIENCE = 5
_PATIENCE = 30
_CLOCK_NOISE = timedelta(minutes=1)  # a reply is dated to the second, and may be slow
_CLOCK_LIMIT = timedelta(minutes=4)  # some services refuse a request that is dated five minutes off


class Caller(NamedTuple):
    """Who the credentials belong to."""

    account: str
    owner: str  # the user or role, without the session name that differs on each login


class Aws:
    """The AWS clients of one run, which its threads share."""

    def __init__(self, home_region: str, redactor: Redactor, cancel: CancelToken, max_hosts: int = 1) -> None:
        self._redactor = redactor
        self._cancel = cancel
        self._max_hosts = max_hosts
        self._home_region = home_region
        self._lock = threading.RLock()
        self._clients: dict[tuple[str, str], Any] = {}
        self._clock_error = timedelta()

    def client(self, service: str, region: str, timeout: int = 20) -> Any:
        """A client that never retries by itself."""
        with self._lock, translate_errors():
            if (service, region) not in self._clients:
                # botocore would retry a capacity error for seconds, so `with_retries` owns all retries.
                config = Config(
                    retries={"mode": "standard", "total_max_attempts": 1},
                    connect_timeout=min(5, timeout),
                    read_timeout=timeout,
                    max_pool_connections=2 * self._max_hosts + 10,
                )
                client = self._session.client(cast(Any, service), region, config=config)
                client.meta.events.register("before-sign", self._refresh_credentials)
                client.meta.events.register("after-call", self._compare_clocks)
                self._clients[service, region] = client
            return self._clients[service, region]

    def ec2(self, region: str) -> EC2Client:
        return cast("EC2Client", self.client("ec2", region))

    @property
    def caller(self) -> Caller:
        with self._lock:
            return self._caller

    def now(self) -> datetime:
        """The time by AWS's clock, which is its instances' too. Ours may be wrong."""
        _ = self.caller  # so that there has been a reply to tell it by
        return datetime.now(timezone.utc) - self._clock_error

    @property
    def clock_warning(self) -> str | None:
        """A sentence on how wrong this machine's clock is, if it is."""
        return _describe_clock(self._clock_error) if self._clock_error else None

    def with_retries(
        self,
        call: Callable[[], T],
        *,
        also: Collection[str] = (),
        retry_if: ErrorTest | None = None,
        cancel: CancelToken | None = None,
    ) -> T:
        """Retries throttling, unknown outcomes, the error codes in `also`, and what `retry_if` accepts."""

        def out_of_patience(state: RetryCallState) -> bool:
            assert state.outcome
            return (state.seconds_since_start or 0) > _patience_for(state.outcome.exception())

        def is_passing(error: BaseException) -> bool:
            if error_code(error) in (*_THROTTLED, *also) or is_outage(error):
                return True
            return bool(retry_if and retry_if(error))

        retrying = Retrying(
            retry=retry_if_exception(is_passing),
            wait=wait_random_exponential(multiplier=0.2, max=15),
            stop=out_of_patience,
            sleep=(cancel or self._cancel).sleep,
            reraise=True,
        )
        return retrying(call)

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session()

    @cached_property
    def _caller(self) -> Caller:
        with translate_errors():
            identity = self.with_retries(self.client("sts", self._home_region).get_caller_identity)
        return Caller(identity["Account"], re.sub(r"(:assumed-role/[^/]+)/.*", r"\1", identity["Arn"]))

    def _refresh_credentials(self, **_event: object) -> None:
        """Does what signing is about to, to hide each new key from the logs and to give expiry an error of AWS's."""
        if credentials := self._session.get_credentials():
            try:
                frozen = credentials.get_frozen_credentials()
            except RuntimeError as error:  # botocore's, when all that it can get has expired
                raise exceptions.CredentialRetrievalError(provider=credentials.method, error_msg=str(error)) from None
            self._redactor.add_keys(frozen.secret_key, frozen.token)

    def _compare_clocks(self, parsed: Mapping[str, Any], **_event: object) -> None:
        if (error := _clock_error(parsed)) is not None:
            self._clock_error = error if abs(error) > _CLOCK_NOISE else timedelta()


def through_outage(call: Callable[[], T], purpose: str, say: Callable[[str], None], cancel: CancelToken) -> T:
    """Repeats a call for minutes while AWS is down or out of reach, and says that it is trying to do `purpose`."""
    said_so = False
    for _ in polls(OUTAGE_SECONDS, cancel):
        try:
            return call()
        except AWS_ERRORS as error:
            if not is_outage(error):
                raise
            outage = error
        if not said_so:
            say(f"AWS does not answer. Trying for {OUTAGE_SECONDS // 60} more minutes to {purpose}. ({outage})")
            said_so = True
    raise outage


def _patience_for(error: BaseException | None) -> int:
    if is_unreachable(error):
        return _UNREACHABLE_PATIENCE
    if error_code(error) in _THROTTLED:
        return _THROTTLED_PATIENCE
    return _PATIENCE


def _clock_error(reply: Mapping[str, Any]) -> timedelta | None:
    """How far this machine's clock is ahead of the date on a reply that has just come."""
    with suppress(KeyError, TypeError, ValueError):
        dated: datetime = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return datetime.now(timezone.utc) - dated
    return None


def _describe_clock(error: timedelta) -> str:
    minutes = round(abs(error) / timedelta(minutes=1))
    direction = "ahead of" if error > timedelta() else "behind"
    return f"This machine's clock is {minutes} min {direction} AWS's. Set it right."


def error_code(error: BaseException | None) -> str:
    """AWS's code for an error, or nothing if AWS did not answer."""
    if isinstance(error, exceptions.ClientError):
        return error.response.get("Error", {}).get("Code", "")
    return ""


def error_message(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Message", "")


def is_outage(error: BaseException) -> bool:
    """Whether AWS is down or out of reach, as opposed to saying no."""
    return is_unreachable(error) or outcome_unknown(error)


def is_unreachable(error: BaseException | None) -> bool:
    """Whether the request never left this machine's network."""
    return isinstance(error, _NEVER_SENT)


def outcome_unknown(error: BaseException) -> bool:
    """Whether AWS may have carried out the request although we got this error."""
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        # Capacity errors and throttling come as 5xx too, and are a definite no.
        return status >= 500 and "Capacity" not in error_code(error) and error_code(error) not in _THROTTLED
    return isinstance(error, exceptions.HTTPClientError | ResponseParserError)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turns AWS's errors into NoVerdict."""
    try:
        yield
    except AWS_ERRORS as error:
        raise NoVerdict(explain(error)) from error


def explain(error: BaseException) -> str:
    """An error's cause and remedy, in whole sentences."""
    if isinstance(error, NoVerdict):
        return str(error)
    if isinstance(error, exceptions.NoCredentialsError):
        return (
            "No AWS credentials were found. Set them with `aws configure`, AWS_PROFILE or AWS_ACCESS_KEY_ID, "
            "or run on this machine with --on local."
        )
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return f"AWS could not be reached: {error}. Check the network, the proxy settings and --region."
    if not isinstance(error, exceptions.ClientError):
        return f"The AWS set-up is not usable: {error}. Check your profile, or log in again."
    code, message = error_code(error), error_message(error)
    said = f"{code}: {message.partition(' Encoded authorization')[0].rstrip('. ')}"
    clock_error = _clock_error(error.response)
    if code in _BAD_CREDENTIALS and clock_error and abs(clock_error) > _CLOCK_LIMIT:
        return f"AWS rejected the request ({said}). {_describe_clock(clock_error)}"
    if code in _BAD_CREDENTIALS:
        return f"AWS rejected the credentials ({said}). Log in again, and check that the region is enabled."
    if code in DENIED:
        return (
            f"IAM denies {error.operation_name} ({said}). "
            "docs/aws.md has the policy that dlmatrix needs, and docs/sagemaker.md what SageMaker adds."
        )
    return f"AWS refused {error.operation_name} ({said})."
