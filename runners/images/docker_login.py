"""The logins that the user's own `docker login` or `podman login` has stored."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dlmatrix.matrix.model.image_uri import DOCKER_HUB
from dlmatrix.runners.images.engine import RegistryLogin
from dlmatrix.runners.support.redaction import Redactor

_HUB_KEY = "https://index.docker.io/v1/"
_HUB_HOSTS = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_TOKEN_FROM_A_HELPER = "<token>"  # in place of a user, where the secret is an identity token
_TOKEN_USER = "00000000-0000-0000-0000-000000000000"  # from whom Azure's registry takes such a token as a password
# A file or a helper that has nothing for us is no error: the image may well be public.
_NO_LOGIN = (OSError, ValueError, LookupError, AttributeError, TypeError, subprocess.SubprocessError)


def stored_login(host: str, secrets: Redactor) -> RegistryLogin | None:
    for text in _configurations():
        with suppress(*_NO_LOGIN):
            user, password = _lookup(json.loads(text), host)
            if password:
                secrets.add(password)
                return RegistryLogin(host, user, password)
    return None


def _configurations() -> Iterator[str]:
    """Docker's, in its own order, and then podman's."""
    yield os.environ.get("DOCKER_AUTH_CONFIG", "")
    for file in (
        Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json"),
        Path(os.environ.get("REGISTRY_AUTH_FILE") or f"{os.environ.get('XDG_RUNTIME_DIR', '')}/containers/auth.json"),
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json"),
    ):
        with suppress(OSError, ValueError):
            yield file.read_text(encoding="utf-8")


def _lookup(config: Mapping[str, Any], host: str) -> tuple[str, str]:
    helpers, stored = config.get("credHelpers", {}), config.get("auths", {})
    key = _key_for(host, helpers)
    if helper := helpers.get(key, config.get("credsStore")):
        command = [f"docker-credential-{helper}", "get"]
        answer = json.loads(subprocess.run(command, input=key.encode(), capture_output=True, timeout=60).stdout)
        return _TOKEN_USER if answer["Username"] == _TOKEN_FROM_A_HELPER else answer["Username"], answer["Secret"]
    entry = stored[_key_for(host, stored)]
    user, password = entry.get("username", ""), entry.get("password", "")
    if entry.get("auth"):
        user, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
    return user or _TOKEN_USER, entry.get("identitytoken") or password


def _key_for(host: str, entries: Mapping[str, Any]) -> str:
    """Docker's own key for a registry, unless the entries have it only under another, such as https://gcr.io/v1/."""
    usual, hosts = (_HUB_KEY, _HUB_HOSTS) if host in _HUB_HOSTS else (host, (host,))
    others = (key for key in entries if key.rpartition("://")[2].partition("/")[0] in hosts)
    return usual if usual in entries else next(others, usual)
