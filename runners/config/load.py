"""Reading the settings: a flag beats a variable, which beats pyproject.toml, which beats the noxfile."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.config.options import OPTIONS, flag, is_list, option_named, runners_of
from dlmatrix.runners.config.parsers import RelativeTo
from dlmatrix.runners.config.project import read_toml
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import (
    Settings,
)

_PREFIX = "DLMATRIX_"


class Arguments(NamedTuple):
    """What follows the command's name, or nox's `--`."""

    flags: list[list[str]]  # each a flag, with its value if it takes one
    patterns: list[str]


class _Given(NamedTuple):
    source: str  # as a message should name it
    texts: list[str]
    folder: Path | None = None  # that its paths count from, if not where the command was typed


def split_arguments(words: Sequence[str]) -> Arguments:
    """Tells the options from the cells' names, and spells each flag in its one way."""
    arguments = Arguments([], [])
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            arguments.patterns.append(word)
            continue
        typed, equals, value = word.partition("=")
        name = option_named(typed)
        if OPTIONS[name].metavar and not equals:
            value = next(remaining, "--")
            if value == "--" or (value.startswith("--") and name not in ("pytest_args", "sbatch_args")):
                raise UsageError(f"{flag(name)} needs a value: {flag(name)} {OPTIONS[name].metavar}")
        arguments.flags.append([flag(name), value] if equals or OPTIONS[name].metavar else [flag(name)])
    return arguments


def read_settings(
    flags: Sequence[Sequence[str]],
    environ: Mapping[str, str],
    project: Path,
    folder: Path,
    defaults: Mapping[str, object] | None = None,
) -> Settings:
    """`project` holds pyproject.toml and the noxfile, whose `defaults` these are. Other paths count from `folder`."""
    given = {"results": _Given("the default", [str(Settings.results)])}
    for name, value in _from_table(defaults or {}, "register()'s options"):
        given[name] = value._replace(folder=project)
    given |= dict(_from_table(_table(project / "pyproject.toml"), f"[tool.dlmatrix] in {project / 'pyproject.toml'}"))
    given |= dict(_from_variables(environ))
    given |= _from_flags(flags)
    settings = Settings(**{name: _read(name, value, value.folder or folder) for name, value in given.items()})
    if conflict := settings.conflict():
        raise UsageError(conflict)
    if settings.on == "auto":
        _refuse_cluster_flags(flags)
    return settings


def variables_as_flags(environ: Mapping[str, str]) -> list[list[str]]:
    """The flags that would take the place of our variables. One that holds a secret has to stay a variable."""
    flags = []
    for name, given in _from_variables(environ):
        if all(without_logins(text) == text for text in given.texts):
            flags += [[flag(name), text] for text in given.texts]
    return flags


def _refuse_cluster_flags(flags: Sequence[Sequence[str]]) -> None:
    """`auto` picks no cluster, and would rent hosts or run on the login node itself for one who forgot --on."""
    for typed, *_ in flags:
        runners = runners_of(option_named(typed))
        if len(runners) == 1 and RUNNERS[runners[0]].is_cluster:
            raise UsageError(f"{typed} is for a cluster: add --on {runners[0]}.")


def _from_flags(flags: Sequence[Sequence[str]]) -> dict[str, _Given]:
    given: dict[str, _Given] = {}
    for typed, *value in flags:
        name = option_named(typed)
        given.setdefault(name, _Given(typed, [])).texts.extend(value or ["true"])
    return given


def _from_variables(environ: Mapping[str, str]) -> Iterator[tuple[str, _Given]]:
    names = {name.rstrip("_").upper(): name for name in OPTIONS}
    for variable, text in environ.items():
        # CI systems set a variable to nothing where they have no value for it.
        if not variable.startswith(_PREFIX) or not text.strip():
            continue
        if name := names.get(variable.removeprefix(_PREFIX)):
            yield name, _Given(variable, _words(variable, text) if is_list(name) else [text])
        elif close := get_close_matches(variable.removeprefix(_PREFIX), names, n=1, cutoff=0.85):
            raise UsageError(f"There is no variable {variable}. Did you mean {_PREFIX}{close[0]}?")


def _words(variable: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError(f"{variable} has an unclosed quote. Its values are quoted as in a shell.") from None


def _from_table(table: Mapping[str, object], place: str) -> Iterator[tuple[str, _Given]]:
    for key, value in table.items():
        name = option_named(key, f"There is no setting {key} for {place}.", prefix="")
        if isinstance(value, dict):
            value = [f"{key}={text}" for key, text in value.items()]
        values = value if isinstance(value, list | tuple) else [value]
        if len(values) != 1 and not is_list(name):
            raise UsageError(f"{key} in {place} takes one value, not a list.")
        yield name, _Given(f"{key} in {place}", list(map(str, values)))


def _table(path: Path) -> dict[str, Any]:
    try:
        return dict(read_toml(path).get("tool", {}).get("dlmatrix", {}))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"Cannot read [tool.dlmatrix] from {path}: {error}. It must be TOML, in UTF-8.") from None


def _read(name: str, given: _Given, folder: Path) -> Any:
    option = OPTIONS[name]

    def read(text: str) -> object:
        try:
            if not text.strip():
                raise ValueError("Give a value, or leave the option out.")
            if isinstance(option.read, RelativeTo):
                return option.read.parse(text.strip(), folder)
            return option.read(text.strip())
        except ValueError as error:
            shown = without_logins(re.sub(r"[^/\s]+:[^/\s]+@", "[hidden]@", text))
            raise UsageError(f"{given.source} cannot be {shown!r}. {error}") from None

    if not is_list(name):
        return read(given.texts[-1])
    texts = [part for text in given.texts for part in (text.strip(",").split(",") if option.commas else [text])]
    return tuple(dict.fromkeys(map(read, texts)))
