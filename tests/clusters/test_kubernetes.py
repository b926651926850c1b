"""What only Kubernetes has: pulls by its nodes, admission, taints, and images that have no tar."""

import json

from tests.clusters.sites import only_on
from tests.lab import images
from tests.lab.registry import PASSWORD
from tests.lab.shell import wait_for

pytestmark = only_on("kubernetes")
SMALL = {"memory_gib": 0.1}


def test_a_private_image_needs_a_pull_secret(site, project, cluster):
    uri = site.lab.publish("busybox", "private:1")
    cluster.forget_images()
    project.check("any", "true", **SMALL)
    site.run("--image", uri)
    assert project.statuses() == {"any": "error"}
    assert "ErrImagePull" in project.outcome("any")["reason"]
    assert "--pull-secret" in project.outcome("any")["reason"]

    login = [f"--docker-server={uri.split('/')[0]}", "--docker-username=AWS", f"--docker-password={PASSWORD}"]
    cluster.kubectl("create", "secret", "docker-registry", "ecr", *login)
    run = site.run("--image", uri, "--pull-secret", "ecr")
    assert project.statuses() == {"any": "passed"}, run.stdout


def test_the_options_reach_the_pod_and_a_secret_is_only_in_its_secret(site, project, cluster):
    project.check("long", "df -k /dev/shm; echo begun; sleep 999", secrets=["TOKEN"], memory_gib=1)
    cluster.kubectl("taint", "node", "node2", "dedicated=training:NoSchedule")
    cluster.kubectl("create", "serviceaccount", "trainer")
    flags = ["--node-selector", "kubernetes.io/hostname=node2", "--toleration", "dedicated=training:NoSchedule"]
    try:
        process = site.start(
            *flags, "--service-account", "trainer", "--queue-label", "team", env={"TOKEN": "hush-hush"}
        )
        wait_for(lambda: project.has_logged("begun"))
    finally:
        cluster.kubectl("taint", "node", "node2", "dedicated-")
    [job], [secret] = cluster.get("jobs"), cluster.get("secrets")
    [pod] = [pod for pod in cluster.get("pods") if pod["metadata"]["name"].startswith(job["metadata"]["name"])]
    assert (pod["spec"]["nodeName"], pod["spec"]["serviceAccountName"]) == ("node2", "trainer")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    assert pod["spec"]["containers"][0]["image"].endswith("@" + project.result()["tested"]["digest"])
    assert secret["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert "hush-hush" not in json.dumps([job, pod, cluster.requests()])
    assert "hush-hush" not in cluster.kubectl(
        "exec", pod["metadata"]["name"], "--", "sh", "-c", "cat /dlmatrix/jobs/*/shared/inside.sh"
    )
    assert project.has_logged(str(2 * 2**20))
    process.terminate()
    project.finish(process)


def test_a_pod_that_is_refused_is_an_error_with_the_reason(site, project, cluster):
    project.check("any", "true", **SMALL)
    site.run("--service-account", "nobody")
    assert 'serviceaccount "nobody" not found' in project.outcome("any")["reason"]

    cluster.kubectl("create", "quota", "tight", "--hard=requests.memory=1Gi")
    site.run()
    assert "exceeded quota: tight" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_checks_take_turns_within_a_quota_under_baseline_security(site, project, cluster):
    for number in range(3):
        project.check(f"check{number}", "true", **SMALL)
    cluster.kubectl("create", "quota", "few", "--hard=count/jobs.batch=2,limits.cpu=4,limits.memory=9Gi")
    cluster.enforce("baseline")
    run = site.run()
    assert set(project.statuses().values()) == {"passed"}, run.stdout
    assert "takes no more jobs for now" in run.stdout


def test_two_hosts_on_one_node_are_said_to_be(site, project):
    project.check("pair", "true", hosts=2, **SMALL)
    site.run("--node-selector", "kubernetes.io/hostname=node1")
    outcome = project.outcome("pair")
    assert (outcome["status"], outcome["ran_on"]["hosts"]) == ("passed", ["node1"])
    assert "the network between them was not tested" in outcome["warnings"][0]


def test_an_image_without_tar_gets_its_files_through_python(site, project, tmp_path):
    whiteouts = {"usr/bin/.wh.tar": "", "usr/bin/.wh.gzip": ""}
    site.use(images.torch().with_files(tmp_path / "image", whiteouts), "bare:1")
    project.check("files", '! command -v tar && echo made >"$DLMATRIX_JOB_OUTPUT/file"', **SMALL)
    run = site.run()
    assert project.statuses() == {"files": "passed"}, run.stdout
    assert (project.log("files").parent / "files/file").read_text() == "made\n"


def test_a_user_without_the_role_is_told_so(site, project, cluster):
    project.check("any", "true", **SMALL)
    cluster.kubectl("patch", "role", "dlmatrix", "--type=json", '--patch=[{"op": "remove", "path": "/rules/2"}]')
    run = site.run(session="doctor")
    assert "You may not create pods/exec" in run.stdout
    site.run()
    assert project.statuses() == {"any": "error"}
    assert "pods/exec" in project.outcome("any")["reason"]
    site.run("--namespace", "kube-system")
    assert "Ask for the role" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_a_check_goes_on_through_an_outage(site, project):
    project.check("steady", "for step in $(seq 25); do echo step $step; sleep 1; done", **SMALL)
    process = site.start()
    wait_for(lambda: project.has_logged("step 1"))
    with site.lab.outage():
        wait_for(
            lambda: (
                "step 20" in site.cluster.kubectl("exec", f"job/{site.jobs()[0]}", "--", "cat", "/dlmatrix/jobs/1/log")
            )
        )
    run = project.finish(process)
    assert project.statuses() == {"steady": "passed"}, run.stdout
    assert project.log("steady").read_text().count("step") == 25
