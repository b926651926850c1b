"""A secret is planted in every place where a user can put one, and no long run of it may turn up anywhere."""

import random
import string
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dlmatrix.runners.support.redaction import LONG_RUN
from tests.libraries.toys import make_package, make_wheel
from tests.project import CELL

IN_A_URL = {
    "password": "http://me:{secret}@{host}/{path}",
    "user": "http://{secret}@{host}/{path}",
    "user with no password": "http://{secret}:@{host}/{path}",
    "user with a dummy password": "http://{secret}:x-oauth-basic@{host}/{path}",
    "query": "http://{host}/{path}?private_token={secret}",
}
TELLS_ALL = """
import os, sys
def test_shows_what_it_has():
    secret = os.environ["KEY"]
    print(os.environ, secret[3:30], repr(secret.encode()), sys.argv)
    print("https://bucket.invalid/a?signature=" + secret[::-1])
    with open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/notes.txt", "w") as file:
        file.write(secret[5:])
    assert secret == secret[:25] + "other"
"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path):
    served = tmp_path / "served"
    for name in ("toy", "flag", "listed", "grouped", "friend", "needed", "variable"):
        make_wheel(served, name, "1.0.0")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


class Planter:
    def __init__(self, seed, host):
        self.rng = random.Random(seed)
        self.host = host
        self.secrets = {}

    def secret(self, place):
        self.secrets[place] = "".join(self.rng.choices(string.ascii_letters + string.digits, k=40))
        return self.secrets[place]

    def url(self, place, path=""):
        form = self.rng.choice([form for form in IN_A_URL if path or form != "query"])
        return IN_A_URL[form].format(secret=self.secret(f"{place}, as the {form}"), host=self.host, path=path)

    def wheel(self, name, is_there=True):
        return f"{name} @ " + self.url(name, f"{'' if is_there else 'gone/'}{name}-1.0.0-py3-none-any.whl")

    def leaks(self, texts):
        found = []
        for place, secret in self.secrets.items():
            runs = [secret[start : start + LONG_RUN].encode() for start in range(len(secret) - LONG_RUN + 1)]
            found += [f"{place} is in {name}" for name, text in texts.items() if any(run in text for run in runs)]
        return found


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("examples") or 2))


def test_no_secret_gets_out(project, host, seed):
    planter = Planter(seed, host)
    # Every other seed has a wheel that is not there, as errors quote what they were given.
    gone = planter.rng.choice(["toy", "flag", "listed", "friend"]) if seed % 2 else None
    wheel = {
        name: planter.wheel(name, name != gone) for name in ("toy", "flag", "listed", "grouped", "friend", "needed")
    }
    settings = f"""dependencies = [{wheel["needed"]!r}]
[dependency-groups]
test = [{wheel["grouped"]!r}]
[tool.uv]
find-links = [{planter.url("the project's settings")!r}]
"""
    make_package(project.folder, "mylib", settings=settings)
    project.write("more.txt", wheel["listed"])
    project.images = [f'Image("toy", "1.0.0", "cpu", wheels=[{wheel["toy"]!r}])']
    declared = {"secrets": ["KEY"], "companions": [wheel["friend"]], "env": {"MIRROR": planter.url("env", "data")}}
    project.check(
        "a", TELLS_ALL, "_test.py", args=["-s", "-o", f"junit_suite_name={planter.url('args', 'x')}"], **declared
    )
    env = {
        "KEY": planter.secret("secrets"),
        "AWS_SECRET_ACCESS_KEY": planter.secret("AWS's key"),
        "PIP_FIND_LINKS": planter.url("pip's variable"),
        "DLMATRIX_S3_ENDPOINT": planter.url("our variable"),
        "DLMATRIX_ON": "local",
    }
    planter.secrets["a URL that the check made"] = env["KEY"][::-1]
    added = ["--with", ".", "--with", wheel["flag"], "--with-requirements", "more.txt", "--group", "test"]

    commands = [[CELL, *added, "--live"], ["plan", *added], ["plan", "--format", "json"], ["ci", *added], ["cache"]]
    commands += [["report", "--format", name] for name in ("table", "markdown", "html", "junit", "json")]
    commands += [["report", "--strict", "--with", planter.wheel("variable")], ["compare", "results", "results"]]
    commands += [["plan", "--image", planter.url("a mistaken option", "x")]]
    texts = {" ".join(words[:3]): project.dlmatrix(*words, env=env).stdout.encode() for words in commands}
    texts["shell"] = project.dlmatrix("shell", CELL, "--command", "env; env >&2", env=env).stdout.encode()
    for folder in (project.folder / "results", project.folder.parent / ".cache/dlmatrix"):
        texts |= {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert project.outcome("a")["status"] == ("error" if gone else "failed")
    assert gone in ("toy", "friend") or b"KEY=[hidden]" in texts["shell"]
    assert planter.leaks(texts) == []
