"""The logins that the user's own `docker login` or `podman login` has stored."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from dlmatrix.matrix.model.image_uri import DOCKER_HUB
from dlmatrix.runners.images.engine import RegistryLogin
from dlmatrix.runners.support.redaction import Redactor

_HUB_KEY = "https://index.docker.io/v1/"


def stored_login(host: str, secrets: Redactor) -> RegistryLogin | None:
    files = [
        Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json"),
        Path(os.environ.get("REGISTRY_AUTH_FILE") or f"{os.environ.get('XDG_RUNTIME_DIR', '')}/containers/auth.json"),
        Path.home() / ".config/containers/auth.json",
    ]
    for file in files:
        # A file or a helper that has nothing for us is no error: the image may well be public.
        with suppress(OSError, ValueError, KeyError, StopIteration, subprocess.SubprocessError):
            user, password = _lookup(json.loads(file.read_bytes()), host)
            secrets.add(password)
            return RegistryLogin(host, user, password)
    return None


def _lookup(config: dict[str, Any], host: str) -> tuple[str, str]:
    key = _HUB_KEY if host == DOCKER_HUB else host
    if helper := config.get("credHelpers", {}).get(key, config.get("credsStore")):
        command = [f"docker-credential-{helper}", "get"]
        answer = json.loads(subprocess.run(command, input=key.encode(), capture_output=True, timeout=60).stdout)
        return answer["Username"], answer["Secret"]
    stored = config["auths"]
    entry = next(stored[name] for name in (key, host, f"https://{host}", f"http://{host}") if name in stored)
    user, password = base64.b64decode(entry["auth"]).decode().split(":", 1)
    return user, password
