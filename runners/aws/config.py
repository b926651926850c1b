"""What the user's AWS set-up says, found without contacting AWS."""

from __future__ import annotations

import configparser
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from dlmatrix.runners.config.settings import ImageSettings

DEFAULT_REGION = "us-west-2"
_CREDENTIAL_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_REGION_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "HOME")
_CREDENTIAL_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_CREDENTIAL_KEYS = {
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
}


def aws_credentials_source() -> str | None:
    """The variable or the file that names AWS credentials, if any does."""
    for variable in _CREDENTIAL_VARIABLES:
        if os.environ.get(variable):
            return variable
    for variable, default in _CREDENTIAL_FILES.items():
        path = os.environ.get(variable) or default
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeError, RuntimeError):
            parser.read(Path(path).expanduser(), encoding="utf-8-sig")
        # Without AWS_PROFILE, no other profile would be used.
        for section in ("default", "profile default"):
            if section in parser and _CREDENTIAL_KEYS & set(parser[section]):
                return path
    return None


def regions(settings: ImageSettings) -> Sequence[str]:
    """The regions to try, in order."""
    return settings.region or [configured_region()]


def configured_region() -> str:
    """The region that the AWS command line would use, or else our default."""
    variables = tuple(os.environ.get(name) for name in _REGION_VARIABLES)
    return os.environ.get("AWS_REGION") or _botocores_region(variables)


@cache
def _botocores_region(_variables: tuple[str | None, ...]) -> str:
    """Slow, so remembered for as long as the variables that it depends on stay the same."""
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        return Session().get_config_variable("region") or DEFAULT_REGION
    except BotoCoreError:
        # A broken AWS set-up is reported when it is first needed, which on this machine may be never.
        return DEFAULT_REGION
