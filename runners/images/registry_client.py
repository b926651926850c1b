"""Asking a registry about an image without pulling it. The hosts may reach one that we cannot."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode

from dlmatrix.matrix.model.image_uri import DOCKER_HUB, PlatformImage, Reference
from dlmatrix.runners.images.engine import RegistryLogin, missing_image
from dlmatrix.runners.support.errors import NoVerdict

MANIFEST_TYPES = [
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
]
_NO_ANSWER = (OSError, HTTPException, ValueError, KeyError, TypeError)
_MOST_BYTES = 2**24
_TAGS_A_PAGE = 1000


class RegistryApi:
    """One image in any registry that speaks the OCI distribution API."""

    def __init__(self, uri: str, login: RegistryLogin | None) -> None:
        self._uri = uri
        self._image = Reference.parse(uri)
        self._basic = f"Basic {base64.b64encode(f'{login.user}:{login.password}'.encode()).decode()}" if login else None

    def digest(self) -> str | None:
        """Raises NoVerdict if the registry says that there is no such image."""
        try:
            return "sha256:" + hashlib.sha256(self._get(f"manifests/{self._image.version}")).hexdigest()
        except HTTPError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                raise NoVerdict(missing_image(self._uri)) from None
        except _NO_ANSWER:
            pass
        return None

    def platforms(self, digest: str) -> tuple[PlatformImage, ...]:
        """The image that a digest has for each platform. There is none if the registry will not say."""
        with suppress(*_NO_ANSWER):
            manifest = json.loads(self._get(f"manifests/{digest}"))
            if "manifests" not in manifest:
                image_id = manifest["config"]["digest"]
                return (PlatformImage(_platform(json.loads(self._get(f"blobs/{image_id}"))), digest, image_id),)
            images = []
            # An attestation is listed as an image too.
            for entry in (entry for entry in manifest["manifests"] if entry["platform"]["os"] != "unknown"):
                image_id = json.loads(self._get(f"manifests/{entry['digest']}"))["config"]["digest"]
                images.append(PlatformImage(_platform(entry["platform"]), entry["digest"], image_id))
            return tuple(images)
        return ()

    def configuration(self) -> dict[str, Any] | None:
        """The image's own JSON, with its `architecture` and `config`, and its layers' `size`. Of several, x86's."""
        with suppress(*_NO_ANSWER):
            manifest = json.loads(self._get(f"manifests/{self._image.version}"))
            if builds := [build for build in manifest.get("manifests", []) if build["platform"]["os"] == "linux"]:
                build = max(builds, key=lambda build: build["platform"]["architecture"] == "amd64")
                manifest = json.loads(self._get(f"manifests/{build['digest']}"))
            size = sum(layer["size"] for layer in manifest["layers"])
            return dict(json.loads(self._get(f"blobs/{manifest['config']['digest']}")), size=size)
        return None

    def tags(self) -> list[str]:
        """Every tag of the image's repository. Raises NoVerdict if the registry will not list them."""
        found: list[str] = []
        try:
            # A registry may give fewer than were asked for, so only a page with nothing new is the last.
            while page := [tag for tag in self._tags_after(found[-1:]) if tag not in found]:
                found += page
        except _NO_ANSWER as error:
            raise NoVerdict(f"Could not list the tags of {self._image.repository_name}: {error}.") from None
        return found

    def _tags_after(self, last: list[str]) -> list[str]:
        query = urlencode({"n": _TAGS_A_PAGE, "last": last}, doseq=True)
        return list(map(str, json.loads(self._get(f"tags/list?{query}"))["tags"] or ()))

    def _get(self, path: str) -> bytes:
        host = "registry-1.docker.io" if self._image.host == DOCKER_HUB else self._image.host
        location = f"{host}/v2/{self._image.repository}/{path}"
        try:
            return _fetch(f"https://{location}")
        except HTTPError as error:
            if error.code != HTTPStatus.UNAUTHORIZED:
                raise
            return _fetch(f"https://{location}", self._authorization(error.headers.get("WWW-Authenticate", "")))
        except URLError as error:
            if not isinstance(error.reason, ssl.SSLError):
                raise
            # A registry without TLS gets no credentials.
            return _fetch(f"http://{location}")

    def _authorization(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer"):
            return self._basic
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.pop("realm")
        if not realm.startswith("https://"):
            return None
        # Both are optional in a challenge, and a token that was given for no scope opens nothing.
        query = {"scope": fields.get("scope") or f"repository:{self._image.repository}:pull"}
        if fields.get("service"):
            query["service"] = fields["service"]
        answer = json.loads(_fetch(f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}", self._basic))
        return f"Bearer {answer.get('token') or answer['access_token']}"


def _platform(described: Mapping[str, str]) -> str:
    return f"{described['os']}/{described['architecture']}"


def _fetch(url: str, authorization: str | None = None) -> bytes:
    request = urllib.request.Request(url, headers={"Accept": ", ".join(MANIFEST_TYPES)})
    if authorization:
        # Blobs are redirected to a store that must not see this.
        request.add_unredirected_header("Authorization", authorization)
    with urllib.request.urlopen(request, timeout=5) as reply:
        return bytes(reply.read(_MOST_BYTES))
