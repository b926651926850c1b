import json
import textwrap

import pytest
import yaml

from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.pod_template import read_pod_template
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.kubernetes.manifests import job_manifest
from dlmatrix.runners.kubernetes.printing import as_yaml, likely_secrets
from tests.runners.cluster.schedulers import described
from tests.runners.kubernetes.test_manifests import TWO_GPUS, pod_of

SPEC = {
    "runtimeClassName": "nvidia",
    "containers": [{"name": "main", "env": [{"name": "PLACE", "value": "Zürich 🙂"}]}],
}
AS_YAML = yaml.safe_dump(SPEC, allow_unicode=True)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "pod").write_bytes(textwrap.dedent(text).encode() if isinstance(text, str) else text)
        return read_pod_template(tmp_path / "pod")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        AS_YAML,
        f"# ours\n---\n{AS_YAML}---\n",
        AS_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        AS_YAML.encode("utf-16"),
        json.dumps(SPEC, indent="\t"),
        json.dumps({"spec": SPEC}).encode("utf-16"),
        yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": SPEC, "status": {}}),
        yaml.safe_dump({"kind": "PodTemplate", "template": {"metadata": {"creationTimestamp": None}, "spec": SPEC}}),
    ],
    ids=range(8),
)
def test_a_template_is_read_however_it_was_saved(read, saved):
    pod = pod_of(described(request=TWO_GPUS), pod_template=read(saved))
    [container] = pod["containers"]
    assert (pod["runtimeClassName"], container["name"]) == ("nvidia", "check")
    assert container["env"] == [{"name": "PLACE", "value": "Zürich 🙂"}]


@pytest.mark.parametrize("typed", ["1", "1.10", "010", "no", "2026-01-02", "1:30", "$(HOME) `id` {{x}}", "="])
def test_text_stays_as_it_was_typed(read, typed):
    template = read(f"nodeSelector:\n  a: {typed}\ncontainers:\n- env:\n  - name: A\n    value: {typed}\nhostIPC: true")
    manifest = job_manifest(described(request=TWO_GPUS), "nightly", KubernetesSettings(pod_template=template))
    assert yaml.safe_load(as_yaml(manifest, ())) == manifest
    pod = manifest["spec"]["template"]["spec"]
    assert (pod["nodeSelector"]["a"], pod["containers"][0]["env"][0]["value"], pod["hostIPC"]) == (typed, typed, True)


def test_a_template_adds_to_ours_and_options_come_last(read):
    template = read("""
        metadata: {labels: {team: ml}, annotations: {karpenter.sh/do-not-disrupt: null}}
        spec:
          serviceAccountName: theirs
          nodeSelector: {pool: theirs, zone: a}
          tolerations: [{key: spot, operator: Exists}]
          volumes: [{name: shm, emptyDir: {}}]
          containers:
            - volumeMounts: [{name: shm, mountPath: /dev/shm}]
              resources: {requests: {ephemeral-storage: null}, limits: {rdma/hca: 1}}
    """)
    options = {"node_selector": (("pool", "typed"),), "toleration": (parsers.toleration("typed"),)}
    manifest = job_manifest(described(request=TWO_GPUS), "x", KubernetesSettings(pod_template=template, **options))
    metadata, pod = manifest["spec"]["template"]["metadata"], manifest["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert manifest["metadata"]["labels"]["team"] == metadata["labels"]["team"] == "ml"
    assert "karpenter.sh/do-not-disrupt" not in metadata["annotations"]
    assert (pod["serviceAccountName"], "automountServiceAccountToken" in pod) == ("theirs", False)
    assert pod["nodeSelector"].items() > {"pool": "typed", "zone": "a", "kubernetes.io/os": "linux"}.items()
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["nvidia.com/gpu", "spot", "typed"]
    assert [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/dev/shm"] == ["shm"]
    assert container["resources"]["limits"] == {"cpu": "3", "memory": "15360Mi", "nvidia.com/gpu": "2", "rdma/hca": 1}
    assert "ephemeral-storage" not in container["resources"]["requests"]


def test_fields_whose_entries_are_commented_out_remove_nothing(read):
    template = read("volumes:\n#- name: data\nnodeSelector:\ncontainers:\n- resources:\n  env:\n  volumeMounts: []")
    assert pod_of(described(), pod_template=template) == pod_of(described())


def test_a_node_has_to_meet_both_our_affinity_and_the_templates(read):
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}}
    ours, both = (
        pod_of(described(request=TWO_GPUS), **options)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        for options in ({}, {"pod_template": read(json.dumps({"affinity": affinity}))})
    )
    assert both == [{"matchExpressions": [*term["matchExpressions"], zone]} for term in ours]


def test_checks_on_the_nodes_own_network_keep_apart_and_keep_the_clusters_names(read):
    pod = pod_of(described(), pod_template=read("hostNetwork: true"))
    assert (pod["dnsPolicy"], list(pod["affinity"]["podAntiAffinity"])) == ("ClusterFirstWithHostNet", [REQUIRED])


def test_only_what_may_be_a_secret_is_hidden(read):
    variables = {"HF_TOKEN": "it's", "INDEX": "https://me:hush@index.test/simple", "NCCL_DEBUG": "INFO"}
    variables |= {"USE_AUTH": "true", "HF_TOKEN_PATH": "/data/token"}
    env = [{"name": name, "value": value} for name, value in variables.items()]
    template = read(json.dumps({"containers": [{"env": env}]}))
    shown = as_yaml(pod_of(described(request=TWO_GPUS), pod_template=template), likely_secrets(template))
    values = [variable["value"] for variable in yaml.safe_load(shown)["containers"][0]["env"]]
    assert values == ["[hidden]", "[hidden]", "INFO", "true", "/data/token"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# nothing", "0 documents"),
        ("a: 1\n---\nb: 2", "2 documents"),
        ("- a", "Write fields of a pod"),
        ("a: b\n\tvalue: hush", "at line 2"),
        (b"\xff\x00\x81", "plain text"),
        ("a: !hush", "in quotes"),
        ("value: *hush", "in quotes"),
        ("a: .nan", "neither YAML nor JSON"),
        ("? [a]\n: b", "neither YAML nor JSON"),
        ("a: &a [*a]", "nested too deeply"),
        ("volumes: []\nvolumes: []", "volumes a second time at line 2"),
        ("kind: Deployment", "Give a Pod"),
        ("spec: {}\nruntimeClassName: nvidia", "runtimeClassName beside `spec`"),
        ("metadata: {namespace: a}", "--namespace"),
        ("metadata: {labels: {dlmatrix/run: a}}", "finds its pods by it"),
        ("restartPolicy: Always", "no pod is left running"),
        ("activeDeadlineSeconds: null", "no pod is left running"),
        ("env: [{name: A, value: hush}]", "under `containers"),
        ("tolerations: {key: a}", "not a list"),
        ("nodeSelector: [a]", "not a mapping"),
        ("securityContext: {runAsUser: app}", "runAsUser is not a number"),
        ("containers: [{name: check}, {name: proxy}]", "initContainers"),
        ("containers: [{image: other}]", "that of --image"),
        ("containers: [{resources: {limits: {memory: 1Gi}}}]", "--extra-memory"),
        ("containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]", "ranks decide"),
        ("containers: [{volumeMounts: [{mountPath: /dlmatrix}]}]", "its own files"),
        ("containers: [{env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]", "GPUs of other pods"),
    ],
)
def test_a_bad_template_is_refused_without_quoting_a_value(read, text, complaint):
    with pytest.raises(ValueError, match=complaint) as raised:
        read(text)
    assert "hush" not in str(raised.value)
