"""Finding out what an image's entrypoint and default command do, and so how checks have to be started."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.matrix.results.result import Start
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes import image_command, queries, start_output, start_request
from dlmatrix.runners.runtimes.trial import TRIAL_SECONDS, Trial
from dlmatrix.runners.support.likely_secrets import shown_command

_OUTPUT_IS_DIRECT, _OUTPUT_IS_HELD = 42, 43  # from `harness/entrypoint.sh`
_OUR_OWN_LINE = "dlmatrix listens"  # likewise
_VERDICT_SCRIPT = BUILT_IN_SCRIPTS / "harness/entrypoint_verdict.sh"
_ADD_BRACKETS = "An ENTRYPOINT without brackets is given neither CMD nor arguments, so write it with them."
_HAND_ON_EVERY_WORD = 'It has to hand on every word, as a script does that ends in `exec "$@"`.'
_REFUSED_BY_A_SHELL = re.compile(r"sh: (--: invalid option|0: Illegal option --)")  # as `-c "$@"` refuses --help
_DENIED = re.compile("Permission(Error| denied)|EACCES|unable to open database file")  # the last is SQLite's


class Entrypoint(NamedTuple):
    """What the trials showed."""

    note: str  # a sentence
    is_broken: bool = False
    runs_commands: bool = False  # so the variables that it sets are known
    wraps_checks: bool = False  # it also ends with the command, and hands on its output and exit code
    splits_words: bool = False  # of the command, at their spaces
    warning: str | None = None  # of how checks are started
    has_tried_default: bool = False  # the image was also started with no arguments
    default_warning: str | None = None  # for the `entrypoint` check to give
    greeting: str = ""  # what it printed when it ran our command
    start: Start | None = None  # what the image does with no arguments, if that is known

    def warnings_for(self, checks: Sequence[Check]) -> list[str]:
        if not self.warning or none_starts_through_it(checks):
            return []
        if self.is_broken and not self.runs_commands and any(map(reports_on_entrypoint, checks)):
            return ["Checks ran without the image's entrypoint."]  # the `entrypoint` check says why
        return [self.warning]


class _Outcome(NamedTuple):
    """The verdict on what plain `docker run IMAGE` does."""

    note: str
    start: Start
    is_broken: bool = False
    warning: str | None = None


NO_ENTRYPOINT = Entrypoint("The image has no entrypoint, and runs a command directly.")


def none_starts_through_it(checks: Sequence[Check]) -> bool:
    """Whether every check starts the image's server, which tries the entrypoint itself, or only reads the layers."""
    return bool(checks) and all(check.server or check.reads_layers for check in checks)


def name_of(image: StoredImage) -> str:
    """How a sentence about the image's entrypoint begins. Only a registry out of our reach leaves its words unknown."""
    shown = _shown(image.entrypoint, image)
    return f"The entrypoint `{shown}`" if shown else "The image's entrypoint"


def _name_with_command(image: StoredImage) -> str:
    return name_of(image) + (f", given CMD `{_shown(image.command, image)}`," if image.command else "")


def _shown(words: Sequence[str], image: StoredImage) -> str:
    return shlex.join(shown_command(words, image.variables))


def judge_entrypoint(
    image: StoredImage, trial: Trial, try_with: Callable[[Sequence[str]], Trial], where: str
) -> Entrypoint:
    """Reads a trial with our own command. Only if that leaves it open is the image tried with other arguments.

    `where` says how the trials are started, as in "on `docker run`".
    """
    name, ending = name_of(image), trial.ending
    if ending.started:
        greeting = trial.output.replace(_OUR_OWN_LINE, "")
        if ending.why == "exited" and ending.code == _OUTPUT_IS_DIRECT:
            return Entrypoint(f"{name} runs a command.", runs_commands=True, wraps_checks=True, greeting=greeting)
        flaw = "does not end with its exit code"
        if ending.why == "exited" and ending.code == _OUTPUT_IS_HELD:
            flaw = "does not pass its output straight on"
        note = f"{name} runs a command, but {flaw}."
        warning = f"{note} Checks got the variables that it sets, but not its files or services."
        return Entrypoint(note, runs_commands=True, warning=warning, greeting=greeting)
    if trial.is_serving:
        note = f"{name} kept running for {TRIAL_SECONDS} s without running a command, as a server's does."
        return _bypassed(note)._replace(start=_start_of(image, trial))
    ask_for_help = cache(lambda: try_with(["--help"]))
    # A program that takes as many arguments as our command has words may well accept them.
    if ending.succeeded and not (image_command.is_a_job(image) or _takes_its_own_arguments(image, trial, ask_for_help)):
        if trial.shows_a_failure:
            return _bypassed(f"{name} runs no command. It {trial.failure(where)}", is_broken=True)
        remedy = _ADD_BRACKETS if image_command.lacks_brackets(image) else _HAND_ON_EVERY_WORD
        if image_command.python_in(image.entrypoint):
            remedy = "Have it start its arguments, or remove CMD."
        remedy += " If it is a job that takes no command, use --skip-check entrypoint."
        return _bypassed(f"{name} ends without running its command, or all of it. {remedy}", is_broken=True)
    return _judge_program(image, try_with([]), ask_for_help, where)._replace(has_tried_default=True)


def _takes_its_own_arguments(image: StoredImage, trial: Trial, ask_for_help: Callable[[], Trial]) -> bool:
    """Whether it tells how to use it when it is asked to, and only then, or is meant to get a command as one word."""
    if start_output.shows_usage(trial.output):
        return False
    answer = ask_for_help().output
    if _REFUSED_BY_A_SHELL.search(answer):
        return len(image.command) == 1 and " " in image.command[0]
    return start_output.shows_usage(answer)


def _judge_program(image: StoredImage, default: Trial, ask_for_help: Callable[[], Trial], where: str) -> Entrypoint:
    """Tells a program that has refused our command from an entrypoint that is broken."""
    name = name_of(image)
    has_refused = default.ending.why == "exited" and not (default.has_worked or default.failed_step)
    if has_refused and not image.command and start_request.asks_for_arguments(default, image.entrypoint):
        if image_command.lacks_brackets(image):
            note = f"{name} {default.failure(where)} {_ADD_BRACKETS}"
            return _bypassed(note, is_broken=True)._replace(start="fails")
        # A script that fails before it gets to its arguments has no help to give. absl gives help, and exits with 1.
        asked = ask_for_help()
        if asked.ending.succeeded or (asked.output != default.output and "--help" in asked.output):
            note = f"{name} is a program with options of its own, and runs no command."
            return _bypassed(note)._replace(start="fails")
    outcome = _judge_start(_name_with_command(image), image, [*image.entrypoint, *image.command], default, where)
    note = outcome.note if outcome.is_broken else f"{outcome.note} It runs no other command."
    return _bypassed(note, outcome.is_broken)._replace(default_warning=outcome.warning, start=outcome.start)


def needs_default_trial(image: StoredImage, entrypoint: Entrypoint, checks: Sequence[Check]) -> bool:
    """Whether to run the default command. That may be a long job, so it is left alone unless a check reports on it."""
    if entrypoint.is_broken or entrypoint.has_tried_default or not (image.command or image.entrypoint):
        return False
    return any(map(reports_on_entrypoint, checks))


def reports_on_entrypoint(check: Check) -> bool:
    return Path(check.script).resolve() == _VERDICT_SCRIPT


def judge_default_command(image: StoredImage, entrypoint: Entrypoint, trial: Trial, where: str) -> Entrypoint:
    """Adds what a trial with no arguments showed."""
    only_greets = trial.start.startswith("ends") and _adds_nothing(trial.output, entrypoint.greeting)
    if entrypoint.runs_commands and not image.command:  # it makes no promise, so this is only for `compare`
        # An entrypoint that ends in `exec "$@"` has nothing to start, and says no more than it does for any command.
        return entrypoint._replace(start="does no work" if only_greets else _start_of(image, trial))
    name = f"The default command `{_shown(image.command, image)}`"
    if not image.command or (image.entrypoint and trial.failed_step):  # the step may be the entrypoint's
        name = _name_with_command(image)
    flaw = image_command.misuse_of_a_shell(image)
    once_split = image._replace(command=tuple(" ".join(image.command).split()))
    if entrypoint.splits_words and image_command.misuse_of_a_shell(once_split):
        flaw = flaw or 'is split by the entrypoint, so the shell runs only its first word. End that with `exec "$@"`.'
    if image.entrypoint and image.command and only_greets and trial.starts_nothing:
        flaw = flaw or "is dropped by the entrypoint, which starts nothing for it. See that its `case` has that word."
    if flaw:
        return entrypoint._replace(note=f"{name} {flaw}", is_broken=True, start="fails")
    words = image.command if entrypoint.wraps_checks else [*image.entrypoint, *image.command]
    outcome = _judge_start(name, image, words, trial, where)
    note = outcome.note if outcome.is_broken else f"{entrypoint.note} {outcome.note}"
    start = "ends silently" if only_greets and outcome.start == "ends" else outcome.start
    return entrypoint._replace(note=note, is_broken=outcome.is_broken, default_warning=outcome.warning, start=start)


def _adds_nothing(output: str, greeting: str) -> bool:
    """Whether the output is no more than what the entrypoint prints for any command."""
    return _words(output) <= _words(greeting) and len(output.split()) <= len(greeting.split())


def _words(output: str) -> set[str]:
    """Without those that differ from one container to the next, as the time and the host's name do."""
    return set(filter(str.isalpha, re.findall(r"\w+", output)))


def _judge_start(name: str, image: StoredImage, words: Sequence[str], trial: Trial, where: str) -> _Outcome:
    """`name` begins the sentences, and `words` are the command that was started."""
    trial = replace(trial, python_words=image_command.plain_python_in(words))
    does = "ends" if trial.ending.succeeded else "keeps running"
    if trial.flaw and not trial.shows_a_failure:  # which would be the flaw's cause
        advice = f" {_ADD_BRACKETS}" if image.command and image_command.lacks_brackets(image) else ""
        return _Outcome(f"{name} {does} {where}, but {trial.flaw}{advice}", "fails", is_broken=True)
    if trial.has_worked:
        warning = f"{name} {does} {where}, but {trial.doubt}" if trial.doubt else None
        return _Outcome(f"{name} starts.", _start_of(image, trial), warning=warning)
    failure = f"{name} {trial.failure(where)}"
    if wanted := start_request.wanted_from_outside(trial.output, image.volumes):
        warning = f"{failure} That fails no check, as it wants {wanted}. What it would do next was not tried."
        return _Outcome(failure, "fails", warning=warning)
    return _Outcome(f"{failure} {_remedy(image, trial)}", "fails", is_broken=True)


def _start_of(image: StoredImage, trial: Trial) -> Start:
    """A bare shell ends as well as a job does, and `sleep` stays up as a server does, so their words have to tell."""
    drops_its_command = bool(image.entrypoint) and posixpath.basename(image.entrypoint[0]) in ("echo", "true")
    is_a_banner = trial.has_only_chores or queries.only_describes(image.command)
    is_a_banner = is_a_banner or (trial.ending.succeeded and start_output.shows_only_usage(trial.output))
    does_no_work = drops_its_command or is_a_banner or image_command.only_waits(image, trial)
    return "does no work" if trial.has_worked and does_no_work else trial.start


def _remedy(image: StoredImage, trial: Trial) -> str:
    if image.command and image_command.lacks_brackets(image):
        return _ADD_BRACKETS
    if variable := image_command.unexpanded_variable(image, trial):
        return f"Only a shell fills in {variable}, so write CMD without brackets, or through `sh -c`."
    if _DENIED.search(trial.output) and not image.contents.names_root:
        return "Let the image's USER use that file, as with `COPY --chown` or `RUN chmod`."
    remedy = "Correct the command, or add what it needs to the image."
    if trial.failed_step:
        return f"{remedy} If that step may fail and is not the job itself, add `|| true` or test its exit code."
    if trial.has_gone_on:
        return f"{remedy} If that error does no harm, use --skip-check entrypoint."
    if start_request.lacks_a_file(trial.output):
        remedy += " If its users mount that, declare the folder with VOLUME."
    return f"{remedy} If its users have to give it something, use --skip-check entrypoint."


def _bypassed(note: str, is_broken: bool = False) -> Entrypoint:
    return Entrypoint(note, is_broken, warning=f"{note} Checks ran without it.")
