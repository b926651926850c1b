"""Deciding where cells run, without contacting anything."""

from __future__ import annotations

import configparser
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runners.settings import Settings

if TYPE_CHECKING:
    from runners.context import Context
    from runners.runner import Runner

_CREDENTIAL_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_CREDENTIAL_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_CREDENTIAL_KEYS = {
    "aws_access_key_id",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_session",
    "sso_start_url",
}
_PLACES = {"local": "this machine", "ec2": "EC2", "ssh": "your servers", "sagemaker": "SageMaker"}


class Choice(NamedTuple):
    runner: str
    why: str

    def __str__(self) -> str:
        return f"{_PLACES[self.runner]}, because {self.why}"


def choose(settings: Settings) -> Choice:
    if settings.on != "auto":
        return Choice(settings.on, f"of --on {settings.on}")
    if settings.python:
        return Choice("local", "--python is given")
    if settings.host:
        return Choice("ssh", "--host is given")
    if source := aws_credentials_source():
        return Choice("ec2", f"AWS credentials are set in {source} (--on local stays on this machine)")
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        return Choice("ec2", "CI is set (--on local stays on this machine)")
    return Choice("local", "no AWS credentials are set (--on ec2 also tries an instance role)")


def aws_credentials_source() -> str | None:
    for variable in _CREDENTIAL_VARIABLES:
        if os.environ.get(variable):
            return variable
    for variable, default in _CREDENTIAL_FILES.items():
        path = os.environ.get(variable) or default
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeError, RuntimeError):
            parser.read(Path(path).expanduser(), encoding="utf-8-sig")
        # Without AWS_PROFILE, no other profile would be used.
        if any(it in parser and _CREDENTIAL_KEYS & set(parser[it]) for it in ("default", "profile default")):
            return path
    return None


def make_runner(name: str, context: Context) -> Runner:
    """Each is imported only when chosen, since boto3 and fabric are slow to load."""
    if name == "ec2":
        from runners.ec2.runner import Ec2Runner

        return Ec2Runner(context)
    if name == "sagemaker":
        from runners.sagemaker.runner import SageMakerRunner

        return SageMakerRunner(context)
    if name == "ssh":
        from runners.servers import ServerRunner

        return ServerRunner(context)
    from runners.local import LocalRunner

    return LocalRunner(context)
