"""The options by name: how each is typed, and which commands and runners it is for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.settings import GROUPS, Option, Settings

OPTIONS: dict[str, Option] = {field.name: field.metadata["option"] for field in fields(Settings)}
DEFAULTS = {field.name: field.default for field in fields(Settings)}
_RUNNERS = {name: group.runners for group in GROUPS for name in group.names}
# Each job has its own of these. And a workflow whose jobs ran nothing would be green.
_NOT_FOR_CI_JOBS = ("on", "max_cost", "run_id", "results", "failed", "dry_run")


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


_BY_KEY = {flag(name)[2:]: name for name in OPTIONS}


def option_named(typed: str, complaint: str = "", prefix: str = "--") -> str:
    """The option that a flag or a key stands for. `prefix` goes before the names that are suggested for a typo."""
    key = typed.lstrip("-").lower().replace("_", "-")
    if key not in _BY_KEY:
        hint = did_you_mean(prefix + key, (prefix + known for known in _BY_KEY)) or " --help lists the options."
        raise UsageError((complaint or f"There is no option {typed}.") + hint)
    return _BY_KEY[key]


def is_list(name: str) -> bool:
    return DEFAULTS[name] == ()


def commands_of(name: str) -> list[str]:
    """Those whose help shows the option."""
    return [command for command in COMMANDS if command in OPTIONS[name].commands]


def runners_of(name: str) -> Sequence[str]:
    return _RUNNERS[name]


def goes_to_ci_jobs(name: str) -> bool:
    return "run" in OPTIONS[name].commands and name not in _NOT_FOR_CI_JOBS


def is_for(name: str, command: str) -> bool:
    return command in OPTIONS[name].commands or (command == "ci" and goes_to_ci_jobs(name))


def stray_flags(flags: Sequence[Sequence[str]], commands: Collection[str], runner: str | None) -> Iterator[str]:
    """A sentence for each typed flag that means nothing to any of these commands, or on the runner that was named."""
    for typed in dict.fromkeys(words[0] for words in flags):
        name = option_named(typed)
        if not any(is_for(name, command) for command in commands):
            yield f"{typed} has no effect on {' or '.join(commands)}. It is for {', '.join(commands_of(name))}."
        elif runner and runner not in runners_of(name):
            yield f"{typed} has no effect with --on {runner}. It is for --on {' or '.join(runners_of(name))}."
