"""Kubernetes as teams run it: restricted namespaces, pod templates, NVIDIA's runtime, autoscalers, Kueue and GKE."""

import json
import shutil
import time

import pytest
import yaml

from tests.clusters import kubernetes_lab
from tests.clusters.sites import only_on
from tests.clusters.test_images import ENTRYPOINT_CHECK
from tests.clusters.test_queueing import GPU_CELL, read_until
from tests.guides import blocks
from tests.lab import images
from tests.lab.shell import wait_for
from tests.project import CELL

pytestmark = only_on("kubernetes")
SMALL = {"memory_gib": 0.1}
ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1500:1600::/tmp:/bin/sh\n",
    "etc/group": "app:x:1600:\nvideo:x:44:app\n",
}
GPU_VARIABLES = [f"PATH={images.PATH}", "NVIDIA_VISIBLE_DEVICES=all"]
FOUR_GPUS = '#!/bin/sh\nfor n in 0 1 2 3; do echo "GPU $n: Tesla T4 (UUID: GPU-$n)"; done\n'


@pytest.fixture
def use(site, tmp_path_factory):
    def use(files=ACCOUNTS, processor="cpu", **settings):
        image = images.busybox().with_files(tmp_path_factory.mktemp("own") / "image", files, **settings)
        site.use(image, f"own:{image.digest[-8:]}", processor)

    return use


def template(project, text):
    return "--pod-template", project.write("pod.yaml", text)


def test_an_image_with_a_named_user_runs_as_that_user_in_a_restricted_namespace(site, project, cluster, use):
    use(User="app")
    project.check("who", "id; grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/self/status", secrets=["TOKEN"], **SMALL)
    project.check("pair", "true", hosts=2, **SMALL)
    project.checks.append(ENTRYPOINT_CHECK)
    cluster.enforce("restricted")
    run = site.run(env={"TOKEN": "hush-hush"})
    assert project.statuses() == {"who": "passed", "pair": "passed", "entrypoint": "passed"}, run.stdout
    seen = project.log("who").read_text().split()
    assert seen[:2] == ["uid=1500(app)", "gid=1600(app)"]
    assert "44(video)" in seen[2]
    assert seen[3:] == ["CapBnd:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]
    assert "enforces restricted Pod Security" in project.result()["warnings"][0]
    wait_for(lambda: not site.leftovers())


def test_root_is_an_error_in_a_restricted_namespace_until_a_user_is_chosen(site, project, cluster, use):
    project.check("who", '[ "$(id -u)" = 1000 ] && touch "$HOME/made" && [ -n "$USER" ]', **SMALL)
    cluster.enforce("restricted")
    site.run()
    assert project.statuses() == {"who": "error"}
    assert "runs as root" in project.outcome("who")["reason"]
    assert "runAsUser" in project.outcome("who")["reason"]

    use({"start": '#!/bin/sh\ntouch /etc/made && exec "$@"'}, Entrypoint=["/start"])
    project.checks.append(ENTRYPOINT_CHECK)
    run = site.run(*template(project, "securityContext: {runAsUser: 1000}"))
    assert project.statuses() == {"who": "passed", "entrypoint": "error"}, run.stdout
    assert "Permission denied" in project.outcome("entrypoint")["reason"]
    assert "ran as user 1000" in " ".join(project.result()["warnings"])
    assert project.result()["contents"]["is_root"]
    assert not site.leftovers()


def test_a_namespace_that_only_warns_leaves_an_image_its_root(site, project, cluster):
    project.check("who", '[ "$(id -u)" = 0 ] && chown 7 /etc', **SMALL)
    cluster.kubectl("label", "namespace", "checks", "pod-security.kubernetes.io/warn=restricted")
    run = site.run()
    assert (project.statuses(), project.result()["warnings"]) == ({"who": "passed"}, []), run.stdout


def test_the_guides_template_gives_a_runtime_class_a_volume_a_priority_and_a_device(site, project, cluster, use):
    use(processor="gpu", Env=GPU_VARIABLES)
    project.check("any", "true", **SMALL)
    site.run(session=GPU_CELL)
    assert project.statuses() == {"any": "error"}
    assert "runtimeClassName: nvidia" in project.outcome("any")["reason"]

    [text] = blocks("kubernetes.md", "yaml", "A pod template")
    (cluster.nodes["node2"].folder / "lib/datasets").mkdir()
    (cluster.nodes["node2"].folder / "lib/datasets/digits").write_text("0123\n")
    size = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    volume = {**size, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/var/lib/datasets"}}
    cluster.create("v1", "PersistentVolume", "datasets", spec=volume)
    claim = {**size, "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("v1", "PersistentVolumeClaim", "datasets", spec=claim)
    cluster.create("scheduling.k8s.io/v1", "PriorityClass", "batch-low", value=-5)
    cluster.give("node2", {"rdma/hca": "4"})
    project.checks.clear()
    project.check("sees", "cat /data/digits; echo $NCCL_IB_HCA; until [ -e /tmp/go ]; do sleep 1; done", **SMALL)
    process = site.start(*template(project, text), session=GPU_CELL)
    wait_for(lambda: project.has_logged("mlx5"), timeout=120)
    [pod] = [pod for pod in cluster.get("pods") if "deletionTimestamp" not in pod["metadata"]]
    cluster.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go")
    run = project.finish(process)
    assert project.statuses() == {"sees": "passed"}, run.stdout
    assert project.log("sees").read_text() == "0123\nmlx5\n"
    assert (pod["spec"]["nodeName"], pod["spec"]["priority"]) == ("node2", -5)
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    assert (requests["rdma/hca"], requests["nvidia.com/gpu"], requests["ephemeral-storage"]) == ("1", "1", "2Gi")


def test_a_hardened_template_runs_and_its_secrets_are_hidden(site, project, cluster):
    cluster.create("v1", "Secret", "one", stringData={"word": "plain-words-here"})
    cluster.create("v1", "Secret", "whole", stringData={"DB_PASSWORD": "a1B2c3D4e5F6"})
    text = """
containers:
  - securityContext: {readOnlyRootFilesystem: true}
    env: [{name: WORD, valueFrom: {secretKeyRef: {name: one, key: word}}}]
    envFrom: [{secretRef: {name: whole}}]
"""
    project.check("tells", 'touch here "$TMPDIR/there" && echo "$WORD $DB_PASSWORD"', **SMALL)
    run = site.run(*template(project, text))

    assert project.statuses() == {"tells": "passed"}, run.stdout
    assert project.log("tells").read_text() == "[hidden] [hidden]\n"


@pytest.mark.parametrize(
    ("name", "command", "said"), [("absent:1", "true", "absent:1"), ("toy:1", "false", "setup exited with code 1")]
)
def test_an_init_container_that_cannot_run_is_named(site, project, name, command, said):
    image = site.uri.replace("toy:1", name)
    project.check("any", "true", **SMALL)
    site.run(*template(project, f"initContainers: [{{name: setup, image: '{image}', command: ['{command}']}}]"))

    assert project.statuses() == {"any": "error"}
    assert said in project.outcome("any")["reason"]


def test_doctor_looks_at_config_maps_sidecars_and_the_quota_of_services(site, project, cluster):
    site.add_doctors_rights()
    cluster.kubectl("create", "quota", "none", "--hard=services=0")
    wait_for(lambda: cluster.get("resourcequotas")[0].get("status"))
    project.check("pair", "true", hosts=2, **SMALL)
    sidecar = {"name": "big", "image": site.uri, "restartPolicy": "Always", "resources": {"requests": {"cpu": 900}}}
    text = json.dumps({"initContainers": [sidecar], "containers": [{"envFrom": [{"configMapRef": {"name": "gone"}}]}]})
    run = site.run(*template(project, text), session="doctor")

    said = " ".join(run.stdout.split())
    assert run.returncode == 1
    for problem in ('configmaps "gone" not found', "It asks for 901 of cpu", "exceeded quota", "only a pod shows"):
        assert problem in said


def test_doctor_looks_at_a_named_node_and_a_ban_on_root(site, project):
    site.add_doctors_rights()
    project.check("any", "true", **SMALL)
    run = site.run(CELL, *template(project, "nodeName: node9\nsecurityContext: {runAsNonRoot: true}"), session="doctor")

    assert run.returncode == 1
    assert "There is no node node9" in run.stdout
    assert "runAsUser" in run.stdout


def test_a_misspelt_field_of_a_template_is_refused_and_not_dropped(site, project):
    project.check("any", "true", **SMALL)
    site.run(*template(project, "runtimeClass: nvidia"))
    assert project.statuses() == {"any": "error"}
    assert 'unknown field "spec.template.spec.runtimeClass"' in project.outcome("any")["reason"]
    assert "--pod-template" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_the_cluster_takes_the_manifest_that_plan_shows(site, project, cluster):
    project.check("pair", "true", hosts=2, **SMALL)
    shown = site.run("--verbose", "--output", "plan.txt", session="plan")
    assert shown.returncode == 0, shown.stdout
    manifest = (project.folder / "plan.txt").read_text().split("\n---\n")[1]
    taken = json.loads(cluster.kubectl("create", "--filename=-", "--dry-run=server", "--output=json", input=manifest))
    assert taken["spec"]["parallelism"] == 2
    assert (
        taken["spec"]["template"]["metadata"]["annotations"]
        == (yaml.safe_load(manifest)["spec"]["template"]["metadata"]["annotations"])
    )


def test_a_check_that_outgrows_its_scratch_space_is_an_error_with_the_remedy(site, project):
    project.check("fills", "dd if=/dev/zero of=large bs=1M count=80; sleep 999", **SMALL)
    room = "{ephemeral-storage: 50Mi}"  # Autopilot makes the request the limit
    site.run(*template(project, f"containers: [{{resources: {{requests: {room}, limits: {room}}}}}]"))
    assert project.statuses() == {"fills": "error"}
    assert "ask for more ephemeral-storage" in project.outcome("fills")["reason"]


def test_a_demand_for_cuda_is_waived_only_where_the_driver_is_a_minor_version_behind(site, project, use):
    flags = template(project, "runtimeClassName: nvidia")
    project.check("any", "true", **SMALL)
    project.checks.append(ENTRYPOINT_CHECK)

    def run_with(cuda):
        variables = [*GPU_VARIABLES, f"NVIDIA_REQUIRE_CUDA=cuda>={cuda} brand=tesla,driver>=470,driver<471"]
        use({"start": '#!/bin/sh\nexec "$@"'}, "gpu", Env=variables, Entrypoint=["/start"])
        return site.run(*flags, session=GPU_CELL)

    run = run_with("12.8")
    assert project.statuses() == {"any": "passed", "entrypoint": "passed"}, run.stdout
    assert "demands CUDA 12.8" in project.result()["warnings"][0]
    assert "offers 12.4" in project.result()["warnings"][0]
    run_with("13.0")
    assert project.statuses() == {"any": "error", "entrypoint": "error"}
    assert "offers 12.4. Update the driver" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_a_driver_that_is_only_mounted_as_on_gke_is_found(site, project, cluster, use):
    driver = cluster.nodes["node1"].folder / "lib/nvidia"
    for name, text in {"bin/nvidia-smi": FOUR_GPUS, "lib64/libcuda.so.1": ""}.items():
        (driver / name).parent.mkdir(parents=True)
        (driver / name).write_text(text)
        (driver / name).chmod(0o755)
    use(processor="gpu", Env=[f"PATH={images.PATH}", "LD_LIBRARY_PATH=/usr/local/cuda/lib64"])
    project.check("finds", 'nvidia-smi >/dev/null && echo "$LD_LIBRARY_PATH"', **SMALL)
    mounted = """
        nodeSelector: {kubernetes.io/hostname: node1}
        volumes: [{name: driver, hostPath: {path: /var/lib/nvidia}}]
        containers: [{volumeMounts: [{name: driver, mountPath: /usr/local/nvidia}]}]
    """
    run = site.run(*template(project, mounted), session=GPU_CELL)
    assert project.statuses() == {"finds": "passed"}, run.stdout
    assert project.log("finds").read_text() == "/usr/local/cuda/lib64:/usr/local/nvidia/lib64\n"
    assert "Your own pods need that too" in project.result()["warnings"][0]


def test_pods_wait_for_a_node_that_comes_late_although_the_autoscaler_spoke_of_only_one(site, project, cluster, use):
    use({"bin/nvidia-smi": FOUR_GPUS}, "gpu")
    for name in ("one", "other"):
        project.check(name, "true", ranks=2, **SMALL)
    for node in cluster.nodes:
        cluster.give(node, {"nvidia.com/gpu": "1"})
    process = site.start(session=GPU_CELL)

    def both_waiting():
        pods = [pod for pod in cluster.get("pods") if "Insufficient nvidia.com/gpu" in json.dumps(pod["status"])]
        return len(pods) == 2 and pods

    first, _ = wait_for(both_waiting, timeout=120)
    cluster.tell_of("Pod", first["metadata"]["name"], "Nominated", "Pod should schedule on: nodeclaim/gpu-x7k2p")
    time.sleep(75)  # past the minute that a pod gets where there is no autoscaler
    with cluster.added_node("node3", gpus=8):
        run = project.finish(process)
    assert project.statuses() == {"one": "passed", "other": "passed"}, run.stdout
    assert [project.outcome(name)["ran_on"]["hosts"] for name in ("one", "other")] == [["node3"]] * 2
    assert "autoscaler may be adding a node" in run.stdout


def test_kueues_reasons_for_holding_and_for_stopping_a_job_are_passed_on(site, project, cluster):
    project.check("long", "echo begun; sleep 999", **SMALL)

    def suspended_job():
        names = [job["metadata"]["name"] for job in cluster.get("jobs") if job["spec"]["suspend"]]
        return names and names[0]

    def suspend(name, value):
        cluster.kubectl("patch", "job", name, "--type=merge", "--patch", json.dumps({"spec": {"suspend": value}}))

    cluster.suspend_queued_jobs()
    process = site.start("--queue-label", "team")
    first = wait_for(suspended_job)
    lack = "couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor default"
    cluster.tell_of("Workload", f"job-{first}-3f2a1", "Pending", lack)
    read_until(process, lack)
    assert "ephemeral-storage" not in json.dumps(cluster.get("jobs"))
    suspend(first, False)
    second = wait_for(suspended_job)
    suspend(second, False)
    wait_for(lambda: project.has_logged("begun"))
    cluster.tell_of("Job", second, "Stopped", "Preempted to accommodate a workload")
    suspend(second, True)
    run = project.finish(process)
    assert project.statuses() == {"long": "error"}, run.stdout
    assert "Its queue stopped it: Preempted" in project.outcome("long")["reason"]
    assert not site.leftovers()


def test_a_slow_start_and_a_silent_check_keep_their_streams_where_idle_ones_are_closed(site, project, cluster, use):
    folder = project.folder.parent / "balancer"
    folder.mkdir()
    shutil.copy(kubernetes_lab.GUEST / "impatient-kubectl.py", folder / "kubectl")
    (folder / "real-kubectl").symlink_to(shutil.which("kubectl", path=site.env["PATH"]))
    env = {"PATH": f"{folder}:{site.env['PATH']}"}
    use({"start": '#!/bin/sh\nsleep 17; exec "$@"'}, Entrypoint=["/start"])
    project.check("silent", "echo begun; sleep 25; echo ended", **SMALL)
    process = site.start(env=env)
    wait_for(lambda: project.has_logged("begun"), timeout=180)
    [job] = site.jobs()
    site.lab.run("kubectl", "exec", f"job/{job}", "--", "sleep", "999", env=site.env | env)
    run = project.finish(process)
    assert project.log("silent").read_text() == "begun\nended\n", run.stdout
    [cut] = (folder / "cuts").read_text().splitlines()
    assert "999" in cut


def problems(run):
    return [line for line in run.stdout.splitlines() if "PROBLEM" in line]


def test_doctor_names_a_missing_image_secret_account_and_node_pool_once_each(site, project, cluster):
    project.check("small", "true", secrets=["TOKEN"], **SMALL)
    project.check("pair", "true", hosts=2, ranks=2, **SMALL)
    site.add_doctors_rights()
    flags = ["--pull-secret", "login", "--service-account", "nobody", "--node-selector", "pool=large"]
    run = site.run(*flags, "--image", f"{site.uri}-absent", session="doctor")
    causes = ["variable TOKEN", "does not exist", "no Secret login", '"nobody" not found', "label pool=large"]
    assert (run.returncode, len(problems(run))) == (1, len(causes)), run.stdout
    assert all(cause in line for cause, line in zip(causes, problems(run), strict=True)), run.stdout

    cluster.kubectl("create", "secret", "generic", "login")
    flags = [
        "--pull-secret",
        "login",
        "--service-account",
        "default",
        "--node-selector",
        "kubernetes.io/hostname=node1",
    ]
    run = site.run(*flags, session="doctor", env={"TOKEN": "hush-hush"})
    assert (run.returncode, "not checked" in run.stdout) == (0, False), run.stdout
    assert site.leftovers() == ["secret/login"]


def test_doctor_says_what_its_rights_keep_it_from_checking(site, project, cluster):
    project.check("any", "true", **SMALL)
    run = site.run("--service-account", "nobody", "--node-selector", "pool=large", session="doctor")
    assert (run.returncode, run.stdout.count("not checked")) == (0, 2), run.stdout
    assert "would accept it" not in run.stdout
    cluster.enforce("restricted")
    [problem] = problems(site.run(session="doctor"))
    assert "runs as root" in problem


def test_doctor_knows_which_images_a_restricted_namespace_takes(site, project, cluster, use):
    project.check("any", "true", **SMALL)
    site.add_doctors_rights()
    cluster.enforce("restricted")
    [problem] = problems(site.run(session="doctor"))
    assert "runs as root" in problem
    use(User="app")
    run = site.run(session="doctor")
    assert (run.returncode, "under restricted Pod Security" in run.stdout) == (0, True), run.stdout
    [problem] = problems(site.run(*template(project, "hostIPC: true"), session="doctor"))
    assert "host namespaces" in problem


def test_doctor_passes_autopilots_warning_and_passes_on_its_refusal(site, project, cluster, use):
    use(processor="gpu")
    project.check("any", "true", **SMALL)
    site.add_doctors_rights()
    cluster.imitate_autopilot()
    [problem] = problems(site.run(session="doctor"))
    assert "cloud.google.com/gke-accelerator" in problem
    assert "--node-selector" in problem
    selector = "cloud.google.com/gke-accelerator=nvidia-tesla-t4"
    run = site.run("--accelerator", "T4", "--node-selector", selector, session="doctor")
    assert (run.returncode, "autoscaler may add one" in run.stdout) == (0, True), run.stdout


def test_doctor_tells_a_quota_that_is_too_small_from_one_in_use_and_finds_what_a_template_names(site, project, cluster):
    project.check("any", "true", **SMALL)
    site.add_doctors_rights()
    [text] = blocks("kubernetes.md", "yaml", "A pod template")
    run = site.run(*template(project, text), "--queue-label", "team", session="doctor")
    causes = ['"datasets" not found', "localqueues", "batch-low", "any rdma/hca"]
    assert all(cause in line for cause, line in zip(causes, problems(run), strict=True)), run.stdout

    cluster.kubectl("create", "quota", "tight", "--hard=requests.ephemeral-storage=3Gi")
    [problem] = problems(site.run("--with", "six", session="doctor"))
    assert "requested: requests.ephemeral-storage=10Gi" in problem
    container = {"name": "main", "image": site.uri, "resources": {"requests": {"ephemeral-storage": "2Gi"}}}
    cluster.create("v1", "Pod", "busy", spec={"containers": [container | {"command": ["sleep", "999"]}]})
    run = site.run(session="doctor")
    assert (run.returncode, "would wait for the quota" in run.stdout) == (0, True), run.stdout
