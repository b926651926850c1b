"""Every released option is still read from its flag, from its variable and from pyproject.toml."""

import json
import re
import shlex
import shutil
import sys

import pytest

from tests.release.recorded import SECOND
from tests.release.user import NOXFILE

PLAN = ["-s", "plan", "--", "toy-*"]
AS_JSON = ["--format", "json"]
# These conflict with other options, or change what `plan` prints. For EC2, --image would ask its registry.
APART = ("--python", "--image", "--output", "--failed", "--fail-fast")
GROUPS = "[dependency-groups]\ntest = ['six']\ndocs = ['attrs']\n"


@pytest.fixture
def options(release):
    return release.table("options.tsv")


@pytest.fixture
def user(new_user):
    user = new_user()
    (user.folder / "some-file").touch()
    (user.folder / "pyproject.toml").write_text(GROUPS)
    shutil.copy(SECOND.folder / "baseline.json", user.folder)
    return user


def examples(option):
    return shlex.split(option["example"])


def as_flags(options):
    words = []
    for option in options:
        if option["takes"] == "nothing":
            words.append(option["flag"])
        for example in examples(option):
            words += [option["flag"], example]
    return words


def as_variable(option):
    if option["takes"] == "list":
        return option["example"]
    return next(iter(examples(option)), "true")


def as_toml(option):
    values = {"nothing": True, "value": as_variable(option), "list": examples(option)}
    return f"{option['key']} = {json.dumps(values[option['takes']])}"


def test_flags_variables_and_the_file_give_the_same_plan(user, options):
    together = [option for option in options if option["flag"] not in APART]
    variables = {option["variable"]: as_variable(option) for option in together}
    from_flags, from_variables = user.type_each([([*PLAN, *as_flags(together)], {}), (PLAN, variables)])
    (user.folder / "pyproject.toml").write_text("\n".join([GROUPS, "[tool.dlmatrix]", *map(as_toml, together)]))
    from_file = user.type(*PLAN)

    plan = from_flags.json()
    assert from_variables.json() == plan
    assert from_file.json() == plan
    assert {host["instance_type"] for host in plan["hosts"]} == {"g4dn.12xlarge"}
    assert {job["check"] for host in plan["hosts"] for job in host["jobs"]} == {"first"}


def test_the_options_that_stand_apart(user):
    flags = ["--python", sys.executable, "--output", "from-flags.json", "--failed=no", "--fail-fast"]
    variables = {"DLMATRIX_PYTHON": sys.executable, "DLMATRIX_OUTPUT": "from-variables.json", "DLMATRIX_FAILED": "no"}
    variables["DLMATRIX_FAIL_FAST"] = "true"
    replies = user.type_each([([*PLAN, *AS_JSON, *flags], {}), ([*PLAN, *AS_JSON], variables)])
    settings = f"python = {json.dumps(sys.executable)}\noutput = 'from-file.json'\nfailed = false\nfail-fast = true\n"
    (user.folder / "pyproject.toml").write_text(f"[tool.dlmatrix]\n{settings}tag = {{ team = 'ml' }}\n")
    replies.append(user.type(*PLAN, *AS_JSON))

    for source, reply in zip(["flags", "variables", "file"], replies, strict=True):
        assert reply.code == 0, reply.stderr
        assert json.loads((user.folder / f"from-{source}.json").read_text())["on"] == "local"


def test_the_image_option(user):
    image, command = "registry.invalid/other:7", [*PLAN, *AS_JSON, "--on", "local"]
    replies = user.type_each([([*command, "--image", image], {}), (command, {"DLMATRIX_IMAGE": image})])
    (user.folder / "pyproject.toml").write_text(f"[tool.dlmatrix]\nimage = '{image}'\n")
    replies.append(user.type(*command))

    for reply in replies:
        assert {cell["image"] for cell in reply.json()["cells"]} == {image}


def test_each_variable_is_really_read(user, options):
    """A variable that dlmatrix does not know is ignored in silence, so only a refusal shows that it was read."""
    refusable = [option for option in options if option["refused"]]
    commands = [(PLAN, {option["variable"]: option["refused"]}) for option in refusable]
    control, *replies = user.type_each([(PLAN, {}), *commands])

    assert control.code == 0, control.stderr
    assert [
        option["variable"] for option, reply in zip(refusable, replies, strict=True) if reply.code not in (1, 2)
    ] == []


def test_every_choice_is_accepted(user, options):
    choices = [f"{option['flag']}={choice}" for option in options for choice in option["choices"].split()]
    # Unlike `plan`, `ci` never looks at a server.
    command = ["-s", "ci", "--", "--format", "github", "--host", "box.invalid", "--max-cost", "500"]
    replies = user.type_each(([*command, choice], {}) for choice in choices)

    assert {choice: reply.stderr for choice, reply in zip(choices, replies, strict=True) if reply.code} == {}


def test_a_flag_beats_a_variable_which_beats_the_file(user):
    (user.folder / "pyproject.toml").write_text("[tool.dlmatrix]\ncheck = 'first'\nformat = 'json'\n")
    variables = {"DLMATRIX_CHECK": "second"}
    replies = user.type_each([(PLAN, {}), (PLAN, variables), ([*PLAN, "--check", "second,third"], variables)])

    planned = [{job["check"] for host in reply.json()["hosts"] for job in host["jobs"]} for reply in replies]
    assert planned == [{"first"}, {"second"}, {"second", "third"}]


def test_the_noxfiles_options_count_unless_the_file_has_its_own(new_user):
    options = {"on": "local", "format": "json", "check": ["first", "second"]}
    user = new_user(noxfile=NOXFILE.replace("checks))", f"checks), options={options})"))
    plans = [user.type("plan", "toy-*").json()]
    (user.folder / "pyproject.toml").write_text("[tool.dlmatrix]\ncheck = 'third'\n")
    plans.append(user.type("plan", "toy-*").json())

    assert [plan["on"] for plan in plans] == ["local", "local"]
    planned = [{job["check"] for host in plan["hosts"] for job in host["jobs"]} for plan in plans]
    assert planned == [{"first", "second"}, {"third"}]


def test_kubectl_is_given_the_context(terminal):
    """Any text is a context, so no refusal can show that its variable is read."""
    terminal.check("hello", "true")
    kubectl = terminal.write("tools/kubectl", '#!/bin/sh\necho "$*" >> "$HOME/asked"\nexit 1\n')
    kubectl.chmod(0o755)
    variables = {"DLMATRIX_KUBE_CONTEXT": "our-context"}
    reply = terminal.type('PATH="$PWD/tools:$PATH" dlmatrix doctor --on kubernetes', variables)

    assert reply.code == 1
    assert "our-context" in (terminal.folder.parent / "asked").read_text()


def test_leaving_an_option_out_is_giving_its_released_default(user, options):
    defaults = [f"{option['flag']}={option['default']}" for option in options if option["default"]]
    commands = [("plan", AS_JSON), ("plan", [*AS_JSON, "--keep", "always"]), ("ci", ["--format", "github"])]
    *plans, fan_out = user.type_each((["-s", session, "--", *flags], {}) for session, flags in commands)
    # Except for a workflow, ci refuses these two flags whatever their values.
    given = {"plan": defaults, "ci": [flag for flag in defaults if not flag.startswith(("--history", "--publish"))]}
    *plans_given, fan_out_given = user.type_each(
        (["-s", session, "--", *given[session], *flags], {}) for session, flags in commands
    )

    assert [plan.json() for plan in plans] == [plan.json() for plan in plans_given]
    for job, job_given in zip(fan_out.json()["include"], fan_out_given.json()["include"], strict=True):
        assert (job["cells"], job["max_cost"]) == (job_given["cells"], job_given["max_cost"])


def test_help_lists_every_option_with_its_released_default(user, options):
    """Most defaults act only on rented hosts, so this is where a laptop can see them."""
    entries = re.split(r"^ {1,4}(?=--)", user.type("--", "--help").stdout, flags=re.MULTILINE)
    described = {entry.split()[0]: entry for entry in entries[1:]}

    for option in options:
        assert option["flag"] in described
        if option["default"] not in ("", "0", "false"):
            assert re.search(rf"(?i)default\W+{option['default']}\b", described[option["flag"]]), option["flag"]
