"""A check is still told all that the released manuals promise it."""

import json

import pytest

from dlmatrix import Server
from tests.lab.lab import Lab, obstacle
from tests.project import Project

SCRIPT = """
    import json, os, pathlib

    seen = dict(os.environ)
    seen["brought"] = pathlib.Path(os.environ["DLMATRIX_JOB_FILES"], "data.txt").read_text()
    pathlib.Path(os.environ["DLMATRIX_JOB_OUTPUT"], f"seen-{os.environ['RANK']}.json").write_text(json.dumps(seen))
"""


def test_each_rank_is_told_its_cell_its_folders_and_its_place(project):
    project.images = ['Image("toy", "1.2.3", "cpu", variant="nightly")']
    (project.folder / "data.txt").write_text("some data")
    project.check("look", SCRIPT, ".py", backends="gloo", hosts=2, ranks=2, files="data.txt", memory_gib=0.1)
    run = project.run(cell="toy_nightly-1.2-cpu-gloo")

    assert run.returncode == 0, run.stdout
    ranks = [json.loads(path.read_text()) for path in sorted(project.log("look").parent.glob("files/seen-*.json"))]
    assert len(ranks) == 4
    for rank, seen in enumerate(ranks):
        promised = {
            "DLMATRIX_JOB_FRAMEWORK": "toy",
            "DLMATRIX_JOB_VERSION": "1.2",
            "DLMATRIX_JOB_PROCESSOR": "cpu",
            "DLMATRIX_JOB_BACKEND": "gloo",
            "RANK": str(rank),
            "WORLD_SIZE": "4",
            "LOCAL_RANK": str(rank % 2),
            "LOCAL_WORLD_SIZE": "2",
            "GROUP_RANK": str(rank // 2),
            "GROUP_WORLD_SIZE": "2",
            "MASTER_ADDR": ranks[0]["MASTER_ADDR"],
            "MASTER_PORT": ranks[0]["MASTER_PORT"],
            "brought": "some data",
        }
        assert {name: seen.get(name) for name in promised} == promised
        assert int(seen["MASTER_PORT"]) > 0
        assert int(seen["OMP_NUM_THREADS"]) >= 1


def test_who_gets_no_rank_and_what_env_can_unset(project):
    project.check("alone", 'test -z "${RANK+set}${WORLD_SIZE+set}"', launcher="none")
    project.check("unset", 'test -z "${OMP_NUM_THREADS+set}"', env={"OMP_NUM_THREADS": None})
    project.check("test_alone", "import os\ndef test_it(): assert not {'RANK', 'WORLD_SIZE'} & {*os.environ}", ".py")
    project.check(
        "test_rank", "import os\ndef test_it(): assert os.environ['RANK'] == '0'", ".py", launcher="processes"
    )
    run = project.run()

    assert project.statuses() == dict.fromkeys(["alone", "unset", "test_alone", "test_rank"], "passed"), run.stdout


def test_latest_is_told_the_version_that_was_found(project, index):
    index.add("toy", "1.4.2")
    project.images = ['Image("toy", "latest", "cpu", wheels="toy")']
    project.check("look", 'test "$DLMATRIX_JOB_VERSION" = 1.4')
    run = project.nox("-s", "toy-latest-cpu-single", "--", "--on", "local", env=index.env)

    assert project.statuses() == {"look": "passed"}, run.stdout
    assert project.result()["version"] == "1.4.2"


@pytest.mark.lab
def test_a_client_is_told_of_its_server_and_the_server_of_its_model():
    if reason := obstacle():
        pytest.skip(reason)
    with Lab() as lab:
        project, engine = Project(lab.home / "project", lab), lab.engine()
        image = lab.publish("busybox", "toy:1", ecr=False)
        project.write("fill.sh", 'echo weights > "$DLMATRIX_JOB_MODEL/health"')
        server = Server(args=["httpd", "-f", "-p", "8000", "-h", "$DLMATRIX_JOB_MODEL"], prepare="fill.sh")
        project.check("client", 'wget -qO- "$DLMATRIX_JOB_URL/health" | grep weights', server=server)
        run = project.run("--on", "local", "--image", image, env={"DOCKER_HOST": engine.docker_host})

        assert project.statuses() == {"client": "passed"}, run.stdout
