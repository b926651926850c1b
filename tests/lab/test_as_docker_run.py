"""What checks see of an image, and the verdict on how it starts, are what plain `docker run` gives."""

import itertools
import re

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from tests.lab import images
from tests.lab.generated_images import WANTS_A_MOUNT, Recipe

ON_ONE_ENGINE = 10
SET_WHERE_AN_IMAGE_DOES_NOT = {"OMP_NUM_THREADS", "PYTHONUNBUFFERED", "TMPDIR"}


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        seeds = range(metafunc.config.getoption("examples") or 2 * ON_ONE_ENGINE)
        firsts = seeds[::ON_ONE_ENGINE]
        metafunc.parametrize("seeds", [seeds[first : first + ON_ONE_ENGINE] for first in firsts], ids=firsts)


def seen_in(output):
    return dict(re.findall(r"^seen (\w+)=(.*)$", output, re.MULTILINE))


def differences(project, engine, uri, recipe):
    """How the newest results differ from `docker run`."""
    by_hand = seen_in(engine.run(f"docker run --rm {uri} look"))
    assert "user" in by_hand
    for check in project.statuses().keys() - {"entrypoint"}:
        seen = seen_in(project.log(check).read_text())
        for name in SET_WHERE_AN_IMAGE_DOES_NOT - by_hand.keys():
            seen.pop(name, None)
        if seen != by_hand:
            yield f"{check} saw {seen}, and not {by_hand}"

    code = 0
    if recipe.command:
        code = int(engine.run(f"docker run --rm {uri} >/dev/null 2>&1; echo $?"))
    outcome = project.outcome("entrypoint")
    if outcome["status"] != ("passed" if code in (0, WANTS_A_MOUNT) else "failed"):
        yield f"`docker run` exits with {code}, and the check has {outcome['status']}: {outcome['reason']}"

    warnings = project.result()["warnings"], outcome["warnings"]
    if list(map(len, warnings)) != [recipe.holds_output, code == WANTS_A_MOUNT]:
        yield f"the warnings are {warnings}"


@pytest.fixture
def compare(lab, project, tmp_path):
    """Runs the project's checks on the image of a recipe, and lists the differences."""
    engine, numbers = lab.engine(), itertools.count()
    project.check("look", "look", memory_gib=0.1)
    project.checks.append(f'Check("entrypoint", "{BUILT_IN_SCRIPTS}/harness/entrypoint_verdict.sh", memory_gib=0.1)')

    def compare(recipe):
        tag = f"n{next(numbers)}"
        uri = lab.publish(recipe.build(tmp_path / tag), f"generated:{tag}", ecr=False)
        done = project.run("--on", "local", "--image", uri, env={"DOCKER_HOST": engine.docker_host})
        assert project.statuses()["look"] == "passed", f"{recipe}\n{done.stdout}"
        assert engine.run("docker ps -aq") == ""
        return [f"{recipe}: {difference}" for difference in differences(project, engine, uri, recipe)]

    return compare


def test_a_notebook_image_that_drops_root_and_has_lost_its_command(project, compare):
    assert not compare(Recipe("sudo", "", ["start-notebook.py"], "root", ["OMP_NUM_THREADS=64", "TMPDIR=/dev/shm"]))
    assert "start-notebook.py: command not found" in project.outcome("entrypoint")["reason"]
    assert seen_in(project.log("look").read_text())["user"] == "1000:100 44"


@pytest.mark.parametrize(
    "script", ['exec "$@" >/tmp/log 2>&1', 'mkfifo /tmp/log; cat /tmp/log >/dev/null & exec "$@" >/tmp/log']
)
def test_an_entrypoint_that_keeps_the_output_hides_nothing_that_the_image_holds(lab, project, tmp_path, script):
    image = images.busybox().with_files(tmp_path / "image", {"entry": f"#!/bin/sh\n{script}"}, Entrypoint=["/entry"])
    project.check("says", "echo heard")
    uri = lab.publish(image, "logs:1", ecr=False)

    project.run("--on", "local", "--image", uri, env={"DOCKER_HOST": lab.engine().docker_host})

    assert "heard" in project.log("says").read_text()
    assert project.result()["contents"]["system_packages"] is not None
    assert "does not pass its output straight on" in project.result()["warnings"][0]


def test_a_command_that_wants_a_mount_and_one_that_cannot_be_executed(compare):
    assert not compare(Recipe(None, "", ["serve"], "app", ["OMP_NUM_THREADS=1"]))
    assert not compare(Recipe("exec", "", ["for-bash"], "1000", []))


@pytest.mark.parametrize(("arguments", "status"), [("$@", "failed"), ('"$@"', "passed")])
def test_an_entrypoint_may_not_split_a_shells_script(lab, project, tmp_path, arguments, status):
    files, command = {"entry": f"#!/bin/sh\nexec {arguments}\n"}, ["/bin/sh", "-c", "echo trained"]
    image = images.busybox().with_files(tmp_path / "image", files, Entrypoint=["/entry"], Cmd=command)
    project.checks.append(f'Check("entrypoint", "{BUILT_IN_SCRIPTS}/harness/entrypoint_verdict.sh", memory_gib=0.1)')
    engine, uri = lab.engine(), lab.publish(image, "split:1", ecr=False)
    project.run("--on", "local", "--image", uri, env={"DOCKER_HOST": engine.docker_host})

    assert ("trained" in engine.run(f"docker run --rm {uri}")) == (status == "passed")
    assert project.statuses() == {"entrypoint": status}


@pytest.mark.slow
def test_generated_images(project, compare, seeds):
    project.check("on-two-hosts", "look", hosts=2, memory_gib=0.1)  # which bypasses the entrypoint
    found = [difference for seed in seeds for difference in compare(Recipe.from_seed(seed))]

    assert not found, "\n".join(found)
