"""Each command's own help, and warnings for what means nothing to it."""

import re
import shlex
import subprocess

import pytest

from dlmatrix.runners.cli.help import command_help
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.load import split_arguments
from dlmatrix.runners.config.options import OPTIONS, stray_flags
from tests.project import CELL, DLMATRIX, REPOSITORY


def flags_in(text):
    return set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE))


def help_of(command):
    return command_help(command, CommandLine("id", "id", program=["dlmatrix"], is_nox_form=False).line)


def test_the_overview_fits_a_screen_and_names_every_command(project):
    lines = project.dlmatrix("--help").stdout.splitlines()

    assert (len(lines) <= 24, max(map(len, lines)) <= 80) == (True, True)
    assert [line.split()[0] for line in lines if re.match(r"  \w", line)] == list(COMMANDS)


def test_a_command_shows_its_own_options_alone(project):
    report = flags_in(project.dlmatrix("report", "--help").stdout)

    assert {"--strict", "--format", "--results"} <= report
    assert not report & {"--spot", "--max-cost", "--good", "--dry-run"}
    assert flags_in(help_of("compare")) == {"--strict", "--allow", "--format", "--output"}
    assert "EC2:\n  --spot" in help_of("run")


def test_every_option_is_in_some_commands_help():
    assert len(set().union(*(flags_in(help_of(command)) for command in COMMANDS))) == len(OPTIONS)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_example_uses_the_commands_own_options(command):
    flags, _ = split_arguments(COMMANDS[command].example)

    assert {words[0] for words in flags} <= flags_in(help_of(command))


def test_the_example_is_in_the_form_that_was_typed(project):
    project.check("hello", "true")

    assert "Example:  dlmatrix report '*' --strict\n" in project.dlmatrix("report", "-h").stdout
    assert "Example:  nox -s report -- '*' --strict\n" in project.nox("-s", "report", "--", "--help").stdout
    assert "Example:  dlmatrix run " in project.dlmatrix(CELL, "--help").stdout


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["list"]])
def test_a_reader_that_has_left_causes_no_traceback(project, arguments):
    project.check("hello", "true")
    process = project.start(*arguments, program=DLMATRIX, stderr=subprocess.PIPE)
    process.stdout.close()

    with process:
        assert process.stderr.read() == ""


@pytest.mark.parametrize(
    ("typed", "warning"),
    [
        ("plan --good 2024-01-01", "--good has no effect on plan. It is for bisect."),
        ("list --strict", "--strict has no effect on list. It is for report, compare, supported."),
        ("run toy-* --dry-run --on local --spot", "--spot has no effect with --on local. It is for --on ec2."),
        ("cleanup toy-* --on local", "'toy-*' has no effect on cleanup, which takes options alone."),
    ],
)
def test_what_has_no_effect_gets_a_warning_and_the_command_goes_on(project, typed, warning):
    project.images = ['Image("toy", "1.0.0", "cpu", uri="example.invalid/toy:1", wheels=["toy"])']
    project.check("hello", "true")
    done = project.dlmatrix(*typed.split(), stderr=subprocess.PIPE)

    assert (done.returncode, re.findall(r"Warning: (.*)", done.stderr)) == (0, [warning]), done.stderr


def test_a_standing_setting_or_a_flag_for_another_session_of_the_line_gets_none(project):
    project.images = ['Image("toy", "1.0.0", "cpu", uri="example.invalid/toy:1")']
    project.check("hello", "true")
    done = project.nox("-s", "list", "plan", "--", "--max-cost", "9", env={"DLMATRIX_GOOD": "2024-01-01"})

    assert (done.returncode, "Warning" in done.stdout) == (0, False), done.stdout


def commands_in_the_manual():
    pattern = rf"(?:dlmatrix|nox -s) ({'|'.join(COMMANDS)}) ((?:[^`#&|\n\\])*--\w[^`#&|\n\\]*)"
    for page in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]:
        yield from re.findall(pattern, page.read_text())


def test_no_command_of_the_manual_gets_a_warning():
    commands = list(commands_in_the_manual())

    assert len(commands) > 30
    for command, arguments in commands:
        flags = [[word.partition("=")[0]] for word in shlex.split(arguments) if re.match(r"--\w", word)]
        assert not list(stray_flags(flags, [command], None)), (command, arguments)
