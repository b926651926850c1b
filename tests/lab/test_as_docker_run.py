"""What checks see of an image, and the verdict on how it starts, are what plain `docker run` gives."""

import re

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from tests.lab.generated_images import WANTS_A_MOUNT, Recipe

IN_ONE_RUN = 10
SET_WHERE_AN_IMAGE_DOES_NOT = {"OMP_NUM_THREADS", "PYTHONUNBUFFERED", "TMPDIR"}


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        seeds = range(metafunc.config.getoption("examples") or 2 * IN_ONE_RUN)
        firsts = seeds[::IN_ONE_RUN]
        metafunc.parametrize("seeds", [seeds[first : first + IN_ONE_RUN] for first in firsts], ids=firsts)


def seen_in(output):
    return dict(re.findall(r"^seen (\w+)=(.*)$", output, re.MULTILINE))


def differences(project, engine, cell, uri, recipe):
    """How the results of a cell differ from `docker run`."""
    by_hand = seen_in(engine.run(f"docker run --rm {uri} look"))
    assert "user" in by_hand
    for check in project.statuses(cell).keys() - {"entrypoint"}:
        seen = seen_in(project.log(check, cell).read_text())
        for name in SET_WHERE_AN_IMAGE_DOES_NOT - by_hand.keys():
            seen.pop(name, None)
        if seen != by_hand:
            yield f"{check} saw {seen}, and not {by_hand}"

    code = 0
    if recipe.command:
        code = int(engine.run(f"docker run --rm {uri} >/dev/null 2>&1; echo $?"))
    outcome = project.outcome("entrypoint", cell)
    if outcome["status"] != ("passed" if code in (0, WANTS_A_MOUNT) else "failed"):
        yield f"`docker run` exits with {code}, and the check has {outcome['status']}: {outcome['reason']}"

    warnings = project.result(cell)["warnings"]
    if len(warnings) != recipe.holds_output + (code == WANTS_A_MOUNT):
        yield f"the warnings are {warnings}"


def compare(lab, project, folder, recipes):
    engine, cells = lab.engine(), {}
    project.images = []
    for number, recipe in enumerate(recipes):
        uri = lab.publish(recipe.build(folder / str(number)), f"generated:n{number}", ecr=False)
        project.images.append(f'Image("toy", "1.{number}.0", "cpu", uri="{uri}")')
        cells[f"toy-1.{number}-cpu-single"] = uri, recipe
    project.check("look", "look", memory_gib=0.1)
    project.checks.append(f'Check("entrypoint", "{BUILT_IN_SCRIPTS}/harness/entrypoint_verdict.sh", memory_gib=0.1)')
    done = project.dlmatrix("run", "toy-*", "--on", "local", env={"DOCKER_HOST": engine.docker_host})

    assert engine.run("docker ps -aq") == ""
    found = []
    for cell, (uri, recipe) in cells.items():
        assert project.statuses(cell)["look"] == "passed", done.stdout
        found += [f"{recipe}: {difference}" for difference in differences(project, engine, cell, uri, recipe)]
    assert not found, "\n".join(found)


def test_a_notebook_image_that_drops_root_and_has_lost_its_command(lab, project, tmp_path):
    notebook = Recipe("sudo", "", ["start-notebook.py"], "root", ["OMP_NUM_THREADS=64", "TMPDIR=/dev/shm"])
    plain = Recipe(None, "", ["serve"], "app", ["OMP_NUM_THREADS=1"])
    compare(lab, project, tmp_path, [notebook, plain, Recipe("exec", "", ["for-bash"], "1000", [])])

    assert "start-notebook.py: command not found" in project.outcome("entrypoint", "toy-1.0-cpu-single")["reason"]
    assert seen_in(project.log("look", "toy-1.0-cpu-single").read_text())["user"] == "1000:100 44"


@pytest.mark.slow
def test_generated_images(lab, project, tmp_path, seeds):
    project.check("on-two-hosts", "look", hosts=2, memory_gib=0.1)  # which bypasses the entrypoint
    compare(lab, project, tmp_path, map(Recipe.from_seed, seeds))
