"""Readers for options' values. Each takes text, and raises ValueError with what it wanted instead."""

from __future__ import annotations

import ipaddress
import math
import os
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.errors import did_you_mean
from dlmatrix.matrix.model.axis import read_model
from dlmatrix.matrix.model.image import IMAGE_URI
from dlmatrix.runners.config.pod_template import PodTemplate, read_pod_template

_MOST_BASELINE_MIB = 64


class RelativeTo(NamedTuple):
    """A parser for a path. It is also given the folder that the command was typed in."""

    parse: Callable[[str, Path], object]


Parser = Callable[[str], object] | RelativeTo
_LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:[a-z0-9.-]{{1,253}}/)?{_LABEL_VALUE}"
_OUR_SBATCH_OPTION = re.compile(
    r"-[JNnaoeMWD]|--(job-name|nodes|ntasks[a-z-]*|array|output|error|clusters?|wait|wrap|chdir|requeue|test-only)(=|$)"
)


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"Give one of {', '.join(choices)}.{did_you_mean(text, choices)}")
        return text.lower()

    return read


def matching(pattern: str, example: str, *, lower: bool = False) -> Callable[[str], str]:
    def read(text: str) -> str:
        if lower:
            text = text.lower()
        if not re.fullmatch(pattern, text):
            raise ValueError(f"Write it like {example}.")
        return text

    return read


def whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise ValueError(f"Give a whole number from {least} to {most}.")
        return int(text)

    return read


def boolean(text: str) -> bool:
    return one_of("true", "false", "yes", "no", "on", "off", "1", "0")(text) in ("true", "yes", "on", "1")


def words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise ValueError("It has an unclosed quote. Its words are quoted as in a shell.") from None


def dollars(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError("Give an amount of US dollars, like 12.50.")
    return amount


def gibibytes(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 10**6:
            return float(text)
    raise ValueError("Give a number of GiB, like 20 or 0.5.")


def days(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 36500:
            return float(text)
    raise ValueError("Give a number of days, like 7 or 0.5.")


def cidr(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text, strict=False))
    except ValueError:
        raise ValueError("Write an IPv4 range like 203.0.113.7/32.") from None


def tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and 0 < len(key) <= 127 and len(value) <= 256):
        raise ValueError("Write KEY=VALUE, with at most 127 characters in the key and 256 in the value.")
    if key.lower().startswith(("aws:", "dlmatrix:")):
        raise ValueError("Keys that begin with aws: or dlmatrix: are reserved. Choose another.")
    return key, value


kubernetes_name = matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "my-name")


def label(text: str) -> tuple[str, str]:
    """A label, as Kubernetes allows it."""
    if not (match := re.fullmatch(f"({_LABEL_KEY})=((?:{_LABEL_VALUE})?)", text)):
        raise ValueError("Write it like nvidia.com/gpu.product=Tesla-T4.")
    return match[1], match[2]


def queue_label(text: str) -> tuple[str, str]:
    return label(text if "=" in text else f"kueue.x-k8s.io/queue-name={text}")


class Toleration(NamedTuple):
    """A taint to put up with. What is left out may be anything."""

    key: str
    value: str | None
    effect: str | None


def toleration(text: str) -> Toleration:
    pattern = f"({_LABEL_KEY})(?:=((?:{_LABEL_VALUE})?))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?"
    if not (match := re.fullmatch(pattern, text)):
        raise ValueError("Write it as the taint is written, like dedicated=training:NoSchedule, or give its key alone.")
    return Toleration(match[1], match[2], match[3])


def gpu_type(text: str) -> tuple[str, str]:
    """A model, which is empty for any, and Slurm's name for it."""
    model, _, name = text.rpartition(":")
    if not re.fullmatch(r"[\w.+-]+", name) or name.isdigit():
        raise ValueError("Write the type as `sinfo -o %G` lists it, like a100, or with its model, like A100:a100_80gb.")
    return read_model(model) if model else "", name


def sbatch_arguments(text: str) -> tuple[str, ...]:
    given = words(text)
    if given and not given[0].startswith("-"):
        raise ValueError("Give options of sbatch, like '--qos=short --constraint=ib'.")
    for word in given:
        if _OUR_SBATCH_OPTION.match(word):
            raise ValueError(f"dlmatrix cannot follow a job that is given {word}. Drop it.")
    return given


@RelativeTo
def path(text: str, folder: Path) -> Path:
    return _absolute(text, folder)


@RelativeTo
def existing_path(text: str, folder: Path) -> Path:
    found = _absolute(text, folder)
    if not found.exists():
        raise ValueError(f"There is nothing at {found}.")
    return found


@RelativeTo
def existing_file(text: str, folder: Path) -> Path:
    found = _absolute(text, folder)
    if not found.is_file():
        raise ValueError(f"There is no file {found}.")
    return found.parent.resolve() / found.name


@RelativeTo
def baseline(text: str, folder: Path) -> Baseline:
    return read_baseline(_absolute(text, folder))


def read_baseline(file: Path) -> Baseline:
    if not file.is_file():
        raise ValueError(f"There is no file {file}. Write one with the `baseline` command.")
    if file.stat().st_size > _MOST_BASELINE_MIB * 2**20:
        raise ValueError(f"It has over {_MOST_BASELINE_MIB} MiB, which is too large for a baseline.")
    try:
        return Baseline.parse(file.read_bytes())
    except OSError as error:
        raise ValueError(f"It cannot be read: {error.strerror}.") from None


@RelativeTo
def pod_template(text: str, folder: Path) -> PodTemplate:
    return read_pod_template(_absolute(text, folder))


@RelativeTo
def interpreter(text: str, folder: Path) -> Path | str:
    """The path of an interpreter, or a version of Python as text."""
    given = _absolute(text, folder)
    if re.fullmatch(r"3\.\d+(\.\d+)?", text) and not given.exists():
        return text
    candidates = [given / "bin" / "python", given]
    if os.sep not in text:
        candidates.append(Path(text))  # a command on PATH
    for candidate in candidates:
        if found := shutil.which(candidate):
            return _absolute(str(found), folder)
    raise ValueError("Give the path of a Python interpreter, or of a virtual environment, or a version like 3.12.")


def _absolute(text: str, folder: Path) -> Path:
    """The path that was typed in `folder`. Links stay, since a virtual environment's interpreter is one."""
    return folder / os.path.expanduser(text)  # noqa: PTH111  # pathlib's raises on an unknown user


@RelativeTo
def requirement(text: str, folder: Path) -> str | Path:
    """A requirement, or a path, as pip reads it: a bare name is a package's even where a folder has that name."""
    if re.match(r"[a-z+]+://", text):
        return text
    if not text.endswith((".whl", ".zip", ".tar.gz")) or "://" in text:
        with suppress(InvalidRequirement):
            Requirement(text)
            return text
    location, extras = split_extras(text)
    found = _absolute(location, folder).resolve()
    if not found.exists():
        raise ValueError(f"It is no requirement, like mylib==1.2, and there is nothing at {found}.")
    if found.is_dir() and not any((found / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise ValueError(f"{found} has neither a pyproject.toml nor a setup.py, so it cannot be installed.")
    return Path(f"{found}{extras}")


def package(text: str) -> str:
    """A package's name, with or without a range."""
    with suppress(InvalidRequirement):
        wanted = Requirement(text)
        if not (wanted.url or wanted.marker or wanted.extras):
            return text
    raise ValueError("Give a package's name, like numpy, or a name and a range, like 'numpy>=1.24'.")


def split_extras(text: str) -> tuple[str, str]:
    """("./lib", "[test]") for ./lib[test]."""
    extras = re.search(r"\[[\w,. -]+\]$", text)
    return (text[: extras.start()], extras[0]) if extras else (text, "")


image = matching(IMAGE_URI, "registry.example.com/team/train:7")
region = matching(r"[a-z]{2,4}(-[a-z]+)+-\d+", "us-west-2", lower=True)
server = matching(r"(\w[\w.@-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?", "user@gpu-box:22")


def resource(prefix: str) -> Callable[[str], str]:
    return matching(rf"{prefix}-[0-9a-z]+", f"{prefix}-0123456789abcdef0", lower=True)
