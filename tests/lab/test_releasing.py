"""A candidate image is held against the last release, and its digest is attested and signed."""

import base64
import json
import select
import socket

import pytest

from tests import guides
from tests.lab.derived import derive, follow_guide
from tests.lab.images import busybox
from tests.lab.registry import OPEN_REGISTRY
from tests.lab.sandbox import CONTROL
from tests.lab.shell import wait_for
from tests.matrix.report.tools import tool
from tests.project import CELL

STEPS = "From a candidate to a signed release"
SECRETS = ["in-a-variable", "in-a-label", "in-the-command", "in-the-entrypoint"]

# The built-in `health` needs a framework, which would make these images a gigabyte larger.
IMPORTS = """
    import json, os, subprocess, sys

    def imports(module):
        return subprocess.run([sys.executable, "-c", f"import {module}"]).returncode == 0

    with open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/imports.json", "w") as file:
        json.dump({module: imports(module) for module in ("jsonpatch", "sqlite3", "yaml")}, file)
    with open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/deleted.json", "w") as file:
        json.dump({}, file)
"""
DAMAGE = """
dpkg --purge --force-depends python3-jsonpatch python3-jinja2
rm /usr/lib/*/libsqlite3.so* /etc/ssl/certs/ca-certificates.crt
head -c 80M /dev/zero > /opt/wheel-cache.bin
"""
SETTINGS = [
    "USER root",
    "EXPOSE 22",
    "ENV HF_TOKEN=in-a-variable",
    "LABEL version=53 deploy.token=in-a-label",
    'CMD ["true", "--password", "in-the-command"]',
    'ENTRYPOINT ["env", "API_KEY=in-the-entrypoint"]',
]


def test_all_that_a_candidate_has_lost_and_gained_is_named_and_fails_it(lab, project):
    engine = lab.engine()
    project.check("health", IMPORTS, ".py")
    base = lab.publish("debian", "base:1", ecr=False)
    derive(lab, engine, base, "train:52", "true", "USER nobody", "LABEL version=52")
    derive(lab, engine, base, "train:53", DAMAGE, *SETTINGS)
    for version in ("52", "53"):
        flags = "--on", "local", "--image", f"train:{version}", "--results", version
        run = project.run(*flags, env={"DOCKER_HOST": engine.docker_host})
        assert run.returncode == 0, run.stdout
        assert not [secret for secret in SECRETS if secret in run.stdout]

    # Whether a check has slowed depends on how busy the machine is.
    compare = "compare", "52", "53", "--strict", "--allow", "check:*"
    failed = project.dlmatrix(*compare, "--output", "changes.json", "--format", "json")
    [contents] = json.loads((project.folder / "changes.json").read_text())["contents"]
    worse = {one["allow"] for one in contents["differences"] if one["regression"]}
    assert failed.returncode == 1
    assert worse == {
        *("size", "user", "ca-bundle", "module:sqlite3", "package:jinja2", "package:jsonpatch"),
        *("package:python3-jinja2", "package:python3-jsonpatch"),
    }
    assert contents["not_compared"] == {}

    allowed = project.dlmatrix(*compare, "--allow", "size,user,ca-bundle,module:*,package:*jinja2,package:*patch")
    assert allowed.returncode == 0, allowed.stdout
    for line in [
        "User: nobody -> root",
        "Entrypoint: none -> env 'API_KEY=[hidden]'",
        "Command: /bin/sh -> true --password '[hidden]'",
        "22/tcp added",
        "HF_TOKEN added",
        "version: 52 -> 53",
        "libsqlite3.so.0 removed",
    ]:
        assert f"  {line}\n" in allowed.stdout
    stored = "".join(path.read_text() for path in (project.folder / "53").rglob("*") if path.is_file())
    assert not [secret for secret in SECRETS if secret in stored]


@pytest.fixture
def signing(lab):
    """Variables for cosign. A request for anywhere but loopback would go to a proxy, and that must get none."""
    tool("cosign")
    tool("jq")
    with lab.sandbox.entered():
        proxy = socket.create_server(("127.0.0.1", 0))
    with proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        yield {"COSIGN_PASSWORD": "a password", "HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "127.0.0.1"}
        assert select.select([proxy], [], [], 0)[0] == []


def loopback_registry(lab):
    """A second door to the images of the lab's registry."""
    address = "127.0.0.1:5001"
    variables = {"REGISTRY_HTTP_ADDR": address}
    with (lab.home / "registry.log").open("w") as log:
        lab.spawn("docker-registry", "serve", lab.sandbox.folder / "registry.json", env=variables, stdout=log)
    wait_for(lambda: "listening on" in (lab.home / "registry.log").read_text())
    return address


def verified(folder):
    return json.loads(base64.b64decode(json.loads((folder / "verified.json").read_text())["payload"]))


def test_cosign_signs_and_verifies_the_attestation_on_loopback_alone(lab, project, signing):
    engine = lab.engine()
    project.check("hello", "true")
    tested = lab.publish("busybox", "team/toy:1", ecr=False)
    flags = "--on", "local", "--image", tested, "--results", "results/1"
    assert project.run(*flags, env={"DOCKER_HOST": engine.docker_host}).returncode == 0
    repository = f"{loopback_registry(lab)}/team/toy"
    *_, gate, sign = guides.blocks("your-image.md", "sh", STEPS)

    def follow(script, **variables):
        variables |= {"VERSION": "1", **signing}
        return follow_guide(lab, engine, f"{repository}:1", f"set -e\n{script}", project.folder, **variables)

    signed = follow(gate + sign)
    assert signed.returncode == 0, signed.stdout
    statement, digest = json.loads((project.folder / "attestation.json").read_text()), busybox().digest
    assert statement["subject"] == [{"name": repository, "digest": {"sha256": digest.removeprefix("sha256:")}}]
    assert statement["predicate"]["passedTests"] == [f"{CELL}/hello"]
    for key in ("subject", "predicateType", "predicate"):
        assert verified(project.folder)[key] == statement[key]

    # The tag moves to an image that nobody has tested.
    other = busybox().with_files(lab.home / "other", {"other": ""})
    lab.publish(other, "team/toy:1")
    refused = follow(gate.splitlines()[1])
    assert (refused.returncode, f"No result is of {repository}:1" in refused.stdout) == (1, True)
    assert not (project.folder / "attestation.json").exists()
    verify = sign.splitlines()[-1]
    assert follow(verify, TYPE=statement["predicateType"], RELEASE=f"{repository}@{digest}").returncode == 0
    assert follow(verify, TYPE=statement["predicateType"], RELEASE=f"{repository}@{other.digest}").returncode != 0


@pytest.mark.slow
def test_the_guide_takes_a_candidate_to_a_signed_release_and_stops_a_worse_one(lab, project, signing):
    engine, folder, repository = lab.engine(), project.folder, f"{OPEN_REGISTRY}/team/train"
    last = lab.publish("torch", "team/train:w52", ecr=False)

    def release(version, instruction):
        (folder / "Dockerfile").write_text(f"FROM {last}\n{instruction}\n")
        variables = {
            "REPOSITORY": repository,
            "LAST": "w52",
            "VERSION": version,
            **signing,
            "DLMATRIX_CHECK": "health,entrypoint,standalone,collectives",  # other tests run them all on this image
            "DLMATRIX_ALLOW": "check:*",  # whether a check has slowed depends on how busy the machine is
            "NO_PROXY": CONTROL,  # the engine pushes from a namespace of its own, so this registry is not on loopback
            "COSIGN_ALLOW_HTTP_REGISTRY": "true",
        }
        return follow_guide(lab, engine, "", guides.script("your-image.md", STEPS), folder, **variables)

    released = release("w53", "EXPOSE 6006")
    assert released.returncode == 0, released.stdout
    pushed = engine.run(f"docker inspect -f '{{{{index .RepoDigests 0}}}}' {repository}:w53").strip()
    [subject] = verified(folder)["subject"]
    assert f"{subject['name']}@sha256:{subject['digest']['sha256']}" == pushed
    assert "pytorch-2.13-cpu-gloo/collectives" in verified(folder)["predicate"]["passedTests"]
    assert "- 6006/tcp added" in (folder / "changes.md").read_text()
    assert "Not compared" not in (folder / "changes.md").read_text()
    assert "2 of 2 cells ran" in " ".join(released.stdout.split())

    stopped = release("w54", "RUN dpkg --purge --force-depends ca-certificates")
    assert stopped.returncode == 1, stopped.stdout
    assert "ca-bundle, package:ca-certificates" in stopped.stdout
    assert engine.run(f"docker inspect -f '{{{{len .RepoDigests}}}}' {repository}:w54").strip() == "0"
