"""The commands of docs/first-real-run.md are dlmatrix's, and its prices are what `plan` gives."""

import re
import shlex

from tests import guides
from tests.project import REPOSITORY, OwnNoxfile

PAGE = "first-real-run.md"
COMMANDS = [shlex.split(line)[1:] for block in guides.blocks(PAGE, "sh") for line in block.splitlines()]


def in_the_clone(tmp_path, *words):
    return OwnNoxfile(tmp_path / "project").dlmatrix(*words, cwd=REPOSITORY, env={"AWS_MAX_ATTEMPTS": "1"})


def test_each_step_has_the_hosts_and_the_prices_of_its_plan(tmp_path):
    steps = [words[1:] for words in COMMANDS if words[0] == "run"]
    rows = re.findall(r"(?m)^\| \d \|.*\| (.+) \| (\S+) \| (\S+) \|$", (REPOSITORY / "docs" / PAGE).read_text())

    assert len(steps) == 3
    for step, (hosts, expected, worst) in zip(steps, rows, strict=True):
        plan = in_the_clone(tmp_path, "plan", *step)
        assert plan.returncode == 0, plan.stdout
        assert re.findall(r"(?m)^\d+ x \S+", plan.stdout) == hosts.split(", ")
        assert re.findall(r"(?m)^total +(\S+) +(\S+)$", plan.stdout) == [(expected, worst)]


def test_the_other_commands_get_as_far_as_asking_for_credentials(tmp_path):
    others = [words for words in COMMANDS if words[0] != "run"]

    assert [words[0] for words in others] == ["doctor", "cleanup"]
    for words in others:
        done = in_the_clone(tmp_path, *words)
        assert (done.returncode, "credentials" in done.stdout) == (1, True), done.stdout
