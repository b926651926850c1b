"""SageMaker's container contract, on hosts that are not SageMaker's."""

import json
import re
import shutil

import pytest

from dlmatrix.runners.executor.script_mode.channels import channels
from tests.lab.test_main_job import built_in
from tests.lab.test_own_hardware import CONTAINERS_AND_FOLDERS, add_server

CHAINER_IMAGE = "sagemaker-chainer:5.0.0-cpu-py3"
TORCH_IMAGE = "pytorch:2.13.0-cpu-amzn2023-sagemaker"

# The hosts find each other by SageMaker's names, and each reads its channels.
MEET = """
    import json, os, pathlib, socket, sys, time

    labels = pathlib.Path(os.environ["SM_CHANNEL_TEST"], "t10k-labels-idx1-ubyte").read_bytes()
    assert set(labels[8:]) == set(range(10))
    assert (sys.argv[1:], os.environ["WORD"]) == (["1.10", "a b"], "it's")
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ["RANK"] == "0":
        heard = socket.create_server(address).accept()[0].recv(99).decode()
        pathlib.Path(os.environ["DLMATRIX_JOB_OUTPUT"], "metrics.json").write_text(json.dumps({"heard": heard}))
    else:
        while (peer := socket.socket()).connect_ex(address):
            time.sleep(0.1)
        peer.send(socket.gethostname().encode())
    print("rank", os.environ["RANK"], "is done")
"""
MEETING = {"hosts": 2, "args": ["1.10", "a b"], "env": {"WORD": "it's"}, "memory_gib": 1}
FORGIVEN_CRASH = "touch /tmp/forgiven; exit 1"


def doubler(answer="[2 * number for number in numbers]", loading="pass"):
    return f"""
        import os, pathlib

        def model_fn(folder):
            {loading}
            assert pathlib.Path(folder, "weights").exists()
            return lambda numbers: {answer}

        if __name__ == "__main__":
            for name, text in {{"weights": "", "request.json": "[1, 2]", "expected.json": "[2.0, 4.0]"}}.items():
                pathlib.Path(os.environ["DLMATRIX_JOB_OUTPUT"], name).write_text(text)
    """


def use_image(project, image="contract"):
    project.uri = project.lab.publish(image, "toy:1-sagemaker")
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{project.uri}", flavour="sagemaker")']


def as_stand_in_and_sabotaged(project, tmp_path, session, *flags):
    """Runs built-in checks on good digits, then on mislabelled ones. The results are kept for docs/checks.md."""
    mislabelled = tmp_path / "mislabelled"
    mislabelled.mkdir()
    for name, data in (channels(None)["train"] | channels(None)["test"]).items():
        (mislabelled / name).write_bytes(data[:8] + data[:7:-1] if name.startswith("t10k-labels") else data)

    built_in(project, session, *flags, "--run-id", "sabotaged", "--mnist", mislabelled)
    run = built_in(project, session, *flags, "--run-id", "stand-in")
    shutil.copytree(project.folder / "results", tmp_path / "results")

    assert run.returncode == 0, run.stdout
    for path in tmp_path.glob("results/sabotaged/*/result.json"):
        for check in (entry for entry in json.loads(path.read_text())["checks"] if entry["status"] != "skipped"):
            logs = (path.parent / check["log"]).parent.glob("*.log")
            assert check["status"] == "failed", check
            assert any("held-out accuracy is 0." in log.read_text() for log in logs), check


def test_train_runs_on_one_instance_with_a_container_for_each_host(lab, project):
    use_image(project)
    project.check("meet", MEET, ".py", launcher="train", **MEETING)
    project.check("crash", FORGIVEN_CRASH, launcher="train")
    project.check("group", "true", launcher="train-group")
    project.run()

    assert project.statuses() == {"meet": "passed", "crash": "failed", "group": "skipped"}
    assert project.outcome("meet")["metrics"] == {"heard": "algo-2"}
    assert project.outcome("meet")["hardware"].endswith("2 nodes side by side on one machine")
    assert "did not run to its end on rank 0" in project.outcome("crash")["reason"]
    assert "--on sagemaker" in project.outcome("group")["reason"]
    assert len(lab.instances) == 1
    assert not lab.leftovers()


def test_serve_passes_only_with_the_expected_answer(lab, project):
    use_image(project)
    server = add_server(lab, "box")
    project.check("right", doubler(), ".py", launcher="serve")
    project.check("wrong", doubler("[2, 5]"), ".py", launcher="serve")
    project.check("refusing", doubler("int('no model')"), ".py", launcher="serve")
    project.check("dying", doubler(loading="raise SystemExit(3)"), ".py", launcher="serve")
    project.run("--host", "box")

    assert project.statuses() == {"right": "passed", "wrong": "failed", "refusing": "failed", "dying": "failed"}
    assert "the answer[1] is 5, not 4.0" in project.outcome("wrong")["reason"]
    assert re.search("answered 500.*no model", project.outcome("refusing")["reason"])
    assert "`serve` exited with code 3 before it answered /ping" in project.outcome("dying")["reason"]
    assert server.run(CONTAINERS_AND_FOLDERS) == ""


def test_the_images_own_entrypoint_gets_the_argument(lab, project):
    use_image(project)
    engine = lab.engine()
    engine.run(f"docker create --name base {lab.publish('contract', 'base:1', ecr=False)}")
    engine.run("""docker commit --change 'ENTRYPOINT ["env", "THROUGH=entrypoint"]' base wrapped""")
    engine.run("""docker commit --change 'ENV PATH=/bin:/usr/bin' base plain""")
    project.check("hello", 'test "$THROUGH" = entrypoint', launcher="train")
    docker = {"DOCKER_HOST": engine.docker_host}

    assert (run := project.run("--on", "local", "--image", "wrapped", env=docker)).returncode == 0, run.stdout
    project.run("--on", "local", "--image", "plain", env=docker)
    assert "SageMaker would run `train`, which this image cannot" in project.outcome("hello")["reason"]


@pytest.mark.frameworks
def test_awss_toolkit_accepts_the_layout_and_trains_torch(lab, project):
    uri = lab.publish("sagemaker-torch", TORCH_IMAGE)
    run = built_in(project, "pytorch-2.13-cpu-gloo", "--expect", "sagemaker", "--check", "sagemaker-mnist")

    assert run.returncode == 0, run.stdout
    assert project.result()["tested"]["image"] == uri
    assert "sagemaker-training" in project.result()["packages"]
    assert project.outcome("sagemaker-mnist")["metrics"]["accuracy"] >= 0.9
    assert "Reporting training SUCCESS" in project.log("sagemaker-mnist").read_text()


@pytest.mark.frameworks
def test_chainer_trains_and_serves_under_awss_older_toolkit(lab, project, tmp_path):
    lab.publish("chainer", CHAINER_IMAGE)
    checks = ["--check", "serve", "--check", "sagemaker-mnist"]
    as_stand_in_and_sabotaged(project, tmp_path, "run", "chainer-5.0-cpu-*", *checks)

    assert project.outcome("sagemaker-mnist", "*-mpi")["status"] == "passed"
    assert project.outcome("sagemaker-mnist", "*-single")["status"] == "passed"
    assert "/invocations gave the expected answer" in project.log("serve", "*-single").read_text()
