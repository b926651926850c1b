"""Logins as each registry's own tools store them, and the tokens that each kind of registry gives for one."""

import base64
import hashlib
import json
import os
import ssl
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.images import resolver
from dlmatrix.runners.images.docker_login import stored_login
from dlmatrix.runners.images.engine import Engine, RegistryLogin
from dlmatrix.runners.images.registry_client import RegistryApi
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.redaction import Redactor
from tests.lab.web import Handler, WebServer

SECRET = "c2VjcmV0:of-the-registry"
KEY_FILE = json.dumps({"type": "service_account", "private_key": SECRET}, indent=2)
NOBODY = "00000000-0000-0000-0000-000000000000"
HUB = "https://index.docker.io/v1/"


def auth(user, password=SECRET):
    return {"auth": base64.b64encode(f"{user}:{password}".encode()).decode()}


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Writes Docker's configuration, with a credential helper, `ours`, that has these answers."""
    for name in ("DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def store(config, key="", user="", secret=SECRET):
        (tmp_path / "config.json").write_text(json.dumps(config))
        helper, answer = tmp_path / "docker-credential-ours", json.dumps({"Username": user, "Secret": secret})
        refusal = "echo credentials not found in native keychain; exit 1"
        helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {key}' ] || {{ {refusal}; }}\necho '{answer}'")
        helper.chmod(0o755)

    return store


@pytest.mark.parametrize(
    ("host", "entries", "user", "password"),
    [
        ("docker.io", {f"{HUB}access-token": auth("session", "other"), HUB: auth("me")}, "me", SECRET),
        ("docker.io", {"docker.io": auth("podman")}, "podman", SECRET),
        ("index.docker.io", {HUB: auth("me")}, "me", SECRET),
        ("ghcr.io", {"ghcr.io.example": auth("other"), "https://ghcr.io": auth("me")}, "me", SECRET),
        ("ghcr.io", {"ghcr.io": {"username": "me", "password": SECRET}}, "me", SECRET),
        ("nvcr.io", {"nvcr.io": auth("$oauthtoken")}, "$oauthtoken", SECRET),
        ("gcr.io", {"https://gcr.io/v1/": auth("_json_key", KEY_FILE)}, "_json_key", KEY_FILE),
        ("team.azurecr.io", {"team.azurecr.io": auth(NOBODY, "") | {"identitytoken": SECRET}}, NOBODY, SECRET),
    ],
)
def test_a_login_in_the_file_is_found_and_hidden(store, host, entries, user, password):
    store({"auths": entries})
    secrets = Redactor({})

    assert stored_login(host, secrets) == RegistryLogin(host, user, password)
    assert SECRET not in secrets.redact(password)


@pytest.mark.parametrize(
    ("host", "config", "key", "stored_user", "user"),
    [
        ("docker.io", {"auths": {HUB: {}}, "credsStore": "ours"}, HUB, "me", "me"),
        ("us-docker.pkg.dev", {"credHelpers": {"us-docker.pkg.dev": "ours"}}, None, "_dcgcloud_token", None),
        ("team.azurecr.io", {"credsStore": "ours"}, None, "<token>", NOBODY),
    ],
)
def test_a_helper_is_asked(store, host, config, key, stored_user, user):
    store(config, key or host, stored_user)

    assert stored_login(host, Redactor({})) == RegistryLogin(host, user or stored_user, SECRET)


@pytest.mark.parametrize(
    "config",
    [
        [],
        {"auths": None},
        {"auths": {"ghcr.io": {}}},
        {"auths": {"ghcr.io": {"auth": "?"}}},
        {"credsStore": "ours"},
        {"credsStore": "absent"},
    ],
)
def test_without_a_usable_login_an_image_is_taken_for_public(store, config):
    store(config)

    assert stored_login("ghcr.io", Redactor({})) is None


def test_the_variable_that_ci_sets_comes_before_the_file(store, monkeypatch):
    store({"auths": {"ghcr.io": auth("file"), "nvcr.io": auth("file")}})
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {"ghcr.io": auth("variable")}}))

    assert [stored_login(host, Redactor({})).user for host in ("ghcr.io", "nvcr.io")] == ["variable", "file"]


def test_a_long_run_asks_for_a_new_token(store, monkeypatch):
    images, passwords = resolver.ImageResolver(None, Redactor({}), NEVER), []
    for minutes in (0, 1, 30):
        monkeypatch.setattr(resolver.time, "monotonic", lambda minutes=minutes: 60 * minutes)
        store({"credsStore": "ours"}, "gcr.io", "_dcgcloud_token", f"token of minute {minutes}")
        passwords.append(images.login("gcr.io/team/train:1").password)

    assert passwords == ["token of minute 0", "token of minute 0", "token of minute 30"]


class TokenRegistry(Handler):
    """Its token opens a repository only if it was asked for with a login, that scope, and any service it named."""

    def do_GET(self):
        challenge, url = self.server.owner, urlsplit(self.path)
        if url.path == "/token":
            wanted = {"scope": ["repository:team/train:pull"]} | ({"service": ["it"]} if "service" in challenge else {})
            is_known = self.headers["Authorization"] == "Basic " + auth("$oauthtoken")["auth"]
            token = "good" if is_known and parse_qs(url.query) == wanted else "opens-nothing"
            self.reply(200, {}, json.dumps({"token": token}).encode())
        elif self.headers["Authorization"] == "Bearer good":
            self.reply(200, {}, b"manifest")
        else:
            realm = "https://{}:{}/token".format(*self.server.server_address)
            self.reply(401, {"WWW-Authenticate": f'Bearer realm="{realm}{challenge}'})


class TlsServer(WebServer):
    def __init__(self, context, challenge):
        self._context = context
        super().__init__(("127.0.0.1", 0), TokenRegistry, challenge)

    def get_request(self):
        connection, address = super().get_request()
        return self._context.wrap_socket(connection, server_side=True), address


@pytest.mark.parametrize(
    "challenge",
    [
        pytest.param('",service="it",scope="repository:team/train:pull"', id="as Docker Hub, GHCR and Google"),
        pytest.param('",scope="repository:team/train:pull"', id="as NGC, with no service"),
        pytest.param('",service="it"', id="with no scope"),
        pytest.param('",scope=""', id="with an empty scope"),
        pytest.param('?service=it",error="invalid_token"', id="with a query in the realm"),
    ],
)
def test_a_login_is_traded_for_a_token(tmp_path, monkeypatch, challenge):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("no_proxy", "*")
    with closing(TlsServer(context, challenge)) as server:
        host = "{}:{}".format(*server.server_address)
        digests = [
            RegistryApi(f"{host}/team/train:1", login).digest()
            for login in (RegistryLogin(host, "$oauthtoken", SECRET), None)
        ]

    assert digests == ["sha256:" + hashlib.sha256(b"manifest").hexdigest(), None]


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("toomanyrequests: You have reached your unauthenticated pull rate limit.", "limits how often"),
        ('Get "https://ghcr.io/v2/": denied: denied', "An expired login is refused even for a public image"),
    ],
)
def test_a_refused_pull_gets_the_remedy_that_fits(tmp_path, said, remedy):
    program = tmp_path / "docker"
    program.write_text(f"#!/bin/sh\necho 'Error response from daemon: {said}' >&2; exit 1")
    program.chmod(0o755)

    with pytest.raises(NoVerdict, match=remedy):
        Engine(LocalHost(), str(program)).pull("team/train:1", None, str(tmp_path), NEVER)
