import base64
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from dlmatrix.matrix.model.processor import MODELS
from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.kubernetes.doctor import RIGHTS
from dlmatrix.runners.kubernetes.manifests import MAIN_SCRIPT, job_manifest, owned_manifests, peer_name
from dlmatrix.runners.kubernetes.node_labels import terms_for_model
from dlmatrix.runners.kubernetes.tools import TOOLS_FOLDER, missing_tools_script
from tests.guides import blocks
from tests.runners.cluster.schedulers import described

TWO_GPUS = Request(1, 2, 15, "gpu", 2, "A100", "x86_64")


def pod_of(job, **options):
    return job_manifest(job, "nightly", KubernetesSettings(**options))["spec"]["template"]["spec"]


def test_a_job_runs_once_and_ends_by_itself():
    spec = job_manifest(described(), "nightly", KubernetesSettings(queue_timeout=10))["spec"]
    pod = spec["template"]["spec"]
    assert (spec["backoffLimit"], pod["restartPolicy"], spec["ttlSecondsAfterFinished"]) == (0, "Never", 300)
    assert (pod["activeDeadlineSeconds"], spec["activeDeadlineSeconds"]) == (1800 + 600, 600 + 1800 + 600)
    assert pod["automountServiceAccountToken"] is False
    assert not owned_manifests(described(), "uid")


def test_a_pod_asks_for_its_gpus_memory_and_shared_memory():
    pod = pod_of(described(request=TWO_GPUS, image="team/train@sha256:00"))
    [container] = pod["containers"]
    assert container["resources"] == {
        "requests": {"cpu": "2", "memory": "15360Mi", "nvidia.com/gpu": "2", "ephemeral-storage": "2Gi"},
        "limits": {"cpu": "3", "memory": "15360Mi", "nvidia.com/gpu": "2"},
    }
    assert {"name": "dlmatrix-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "15360Mi"}} in pod["volumes"]
    assert pod["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    assert "NVIDIA-A100-SXM4-40GB" in json.dumps(pod["affinity"]["nodeAffinity"])
    assert (pod["nodeSelector"]["kubernetes.io/arch"], container["env"]) == ("amd64", [])


def test_a_pod_without_gpus_sees_none():
    assert pod_of(described())["containers"][0]["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


@pytest.mark.parametrize(("image", "policy"), [("a/b:1", "Always"), ("a/b@sha256:00", "IfNotPresent")])
def test_a_tag_is_never_taken_from_what_the_node_has(image, policy):
    assert pod_of(described(image=image))["containers"][0]["imagePullPolicy"] == policy


@pytest.mark.parametrize(
    ("arguments", "expected"), [(None, {"command": ["sh", MAIN_SCRIPT]}), ([], {}), (["--help"], {"args": ["--help"]})]
)
def test_the_entrypoint_is_bypassed_or_given_arguments(arguments, expected):
    [container] = pod_of(described(arguments=arguments))["containers"]
    assert {key: container[key] for key in ("command", "args") if key in container} == expected


def test_the_users_selectors_win_and_taints_are_read_as_kubectl_writes_them():
    selectors = (("kubernetes.io/arch", "arm64"), ("example.com/gpu-pool", "big"))
    tolerations = tuple(map(parsers.toleration, ["a.io/b", "team=ml:NoSchedule", "spot:NoExecute"]))
    pod = pod_of(described(request=TWO_GPUS), node_selector=selectors, toleration=tolerations)
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", **dict(selectors)}
    assert "nodeAffinity" not in pod["affinity"]
    assert pod["tolerations"][1:] == [
        {"key": "a.io/b", "operator": "Exists"},
        {"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists", "effect": "NoExecute"},
    ]


def test_several_hosts_are_an_indexed_job_with_a_service():
    job = described(99999, nodes=16)
    manifest, [service] = job_manifest(job, "x" * 100, KubernetesSettings()), owned_manifests(job, "uid")
    spec = manifest["spec"]
    assert (spec["completionMode"], spec["completions"], spec["parallelism"]) == ("Indexed", 16, 16)
    assert spec["template"]["spec"]["subdomain"] == service["metadata"]["name"]
    assert service["spec"]["selector"].items() <= spec["template"]["metadata"]["labels"].items()
    assert service["metadata"]["ownerReferences"][0]["uid"] == "uid"
    assert max(map(len, [*peer_name(job.name, 15).split("."), *manifest["metadata"]["labels"].values()])) <= 63


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_stays_text_and_is_only_in_the_secret(seed):
    chance = random.Random(seed)
    value = "hush" + "".join(chance.choices(["'", '"', "$(id)", "`", "\\", "\n", " ", "é", "\udcff", "#"], k=12))
    job = described(secrets={"TOKEN": value})
    [secret] = owned_manifests(job, "uid")
    script = base64.b64decode(secret["data"]["variables.sh"]) + b'printf %s "$TOKEN"'
    assert subprocess.run(["sh"], input=script, capture_output=True, check=True).stdout == os.fsencode(value)
    assert "hush" not in json.dumps(job_manifest(job, "nightly", KubernetesSettings())) + repr(job)


@pytest.mark.parametrize("model", [*MODELS, "NVIDIA GeForce RTX 4090"])
def test_every_model_has_valid_labels(model):
    terms = terms_for_model(model)
    assert terms
    for [expression] in (term["matchExpressions"] for term in terms):
        assert all(parsers.label(f"{expression['key']}={value}") for value in expression["values"])


def test_doctor_asks_for_the_role_in_the_guide():
    [role, _for_doctor] = blocks("kubernetes.md", "yaml", "The least role")
    rules = re.findall(r"resources: \[(.+?)\], verbs: \[(.+?)\]", role)
    documented = {name: tuple(verbs.split(", ")) for names, verbs in rules for name in names.split(", ")}
    assert documented == {name.removesuffix(".batch"): verbs for name, verbs in RIGHTS.items()}


def test_python_stands_in_for_tar_and_gzip(tmp_path):
    for folder in ("bin", "from/deep", "to"):
        (tmp_path / folder).mkdir(parents=True)
    for program in ("mkdir", "chmod"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    (tmp_path / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "from/deep/link").symlink_to("/usr/bin/python3")
    (tmp_path / "from/deep/program").touch(0o755)
    script = missing_tools_script().replace(TOOLS_FOLDER, str(tmp_path / "tools"))
    script += "\n(cd from && tar -cf - deep) | tar -xpf - -C to && gzip -dc"
    env = {"PATH": f"{tmp_path}/bin:{tmp_path}/tools"}
    done = subprocess.run(
        ["/bin/sh", "-c", script], cwd=tmp_path, env=env, input=gzip.compress(b"uv"), capture_output=True, check=True
    )
    assert done.stdout == b"uv"
    assert str((tmp_path / "to/deep/link").readlink()) == "/usr/bin/python3"
    assert os.access(tmp_path / "to/deep/program", os.X_OK)
