"""Fills in the fields that an earlier release did not store, from the text that it stored in their place.

This is the only code that reads a label or a reason as data. The patterns describe what was released, and never change.
"""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import platform_of
from dlmatrix.matrix.results.result import CellResult, CheckResult, Failure, RanOn, Status, Tested

_ACCELERATORS = re.compile(r"\((\d+) x (.+?)\)(?:,|$)")  # g4dn.xlarge (1 x T4)
_CORES = re.compile(r"\(\d+ cores, (\w+)\)")
_UNNAMED_MODELS = ("GPU", "Neuron chip")
_REVISION = re.compile(r" \([0-9a-f]+\)$")  # mylib (97c539f9a306461b)
_EXITED = re.compile(r"exited with code (?P<code>\d+)(?P<signal> \(\w+\))?(?:: (?P<error>.*))?", re.DOTALL)
_REGION = re.compile(r" in ([a-z]{2,4}(?:-[a-z]+)+-\d+)\b")
_WHERE = re.compile(r"--(?:host|ssh-config|kube-context|namespace|shared-folder|bucket) [\w@%+=:,./-]+(?= |$)")
_CONFLICT = " conflicts with what is under test: "
_BY_OPENING = {
    "timed out after ": Failure("timeout"),
    "ran out of memory": Failure("memory"),
    "was killed (exit code 137)": Failure("memory", 137),
    "ran out of disk space": Failure("disk"),
}


def upgrade(result: CellResult) -> CellResult:
    """The same result, with every field that can be worked out. What is already there is left alone."""
    cell = result.cell_parts or Cell.parse(result.cell)
    changes: dict[str, Any] = {}
    if result.cell_parts is None:
        changes["cell_parts"] = cell
    if result.tested.python and not result.python:
        changes["python"] = result.tested.python
    if result.leftovers and not result.cleanup:
        changes["cleanup"] = _cleanup(result)
    checks = tuple(_upgrade_check(check, result, cell) for check in result.checks)
    if checks != result.checks:
        changes["checks"] = checks
    tested = _upgrade_tested(result.tested, checks)
    if tested is not result.tested:
        changes["tested"] = tested
    if not changes:
        return result
    return replace(result, **changes)


def _upgrade_tested(tested: Tested, checks: Sequence[CheckResult]) -> Tested:
    origins = []
    for label, origin in itertools.zip_longest(tested.added, tested.added_from[: len(tested.added)]):
        # A name with a * stood for every version of a wheel, and so for builds that do not replace each other.
        origins.append(origin if origin and "-*" not in origin else _REVISION.sub("", label))
    if tuple(origins) != tested.added_from:
        tested = replace(tested, added_from=tuple(origins))
    if tested.digest and not tested.platform:
        architectures = {check.ran_on.architecture for check in checks if check.ran_on} - {None}
        if len(architectures) == 1:
            tested = replace(tested, platform=platform_of(architectures.pop()))
    return tested


def _cleanup(result: CellResult) -> str:
    """The command that ends a run's leftovers, wherever they are."""
    regions = [*_REGION.findall(" ".join(result.leftovers)), *(host.region for host in result.hosts if host.region)]
    words = [
        "nox",
        "-s",
        "cleanup",
        "--",
        "--run-id",
        result.run_id,
        *(["--on", result.runner] if result.runner else []),
    ]
    for region in dict.fromkeys(regions):
        words += ["--region", region]
    rerun = next((check.rerun for check in result.checks if check.rerun), "")
    return " ".join([shlex.join(words), *_WHERE.findall(rerun)])


def _upgrade_check(check: CheckResult, result: CellResult, cell: Cell) -> CheckResult:
    if check.hardware and not check.ran_on:
        check = replace(check, ran_on=_ran_on(check.hardware, result, cell))
    if check.status is Status.FAILED and not check.failure:
        check = replace(check, failure=_failure(check))
    if check.status is Status.SKIPPED and not check.skipped_by:
        check = replace(check, skipped_by=_skipped_by(check, result))
    return check


def _ran_on(hardware: str, result: CellResult, cell: Cell) -> RanOn:
    hosts = tuple(host.name for host in result.hosts if f"{host.instance_type or host.name} (" in hardware)
    if cores := _CORES.search(hardware):
        return RanOn(cell.processor, architecture=cores[1], hosts=hosts)
    accelerators = _ACCELERATORS.search(hardware)
    if not accelerators or cell.processor == "cpu":
        return RanOn(cell.processor, hosts=hosts)
    ran_on = RanOn(cell.processor, count=int(accelerators[1]), driver=result.driver, hosts=hosts)
    if accelerators[2] in _UNNAMED_MODELS:
        return ran_on
    return replace(ran_on, model=accelerators[2])


def _failure(check: CheckResult) -> Failure | None:
    reason = check.reason or ""
    if exited := _EXITED.fullmatch(reason):
        code = int(exited["code"])
        if exited["signal"]:
            return Failure("signal", code)
        if any(case.status is Status.FAILED for case in check.cases):
            return Failure("cases", code)
        return Failure("exit", code, exited["error"])
    if _CONFLICT in reason:
        return Failure("install", error=reason)
    return next((failure for opening, failure in _BY_OPENING.items() if reason.startswith(opening)), None)


def _skipped_by(check: CheckResult, result: CellResult) -> str | None:
    """Tells the two kinds of skip apart by their dates: the plan's were stamped before the result itself was."""
    if not (check.finished and result.started):
        return None
    if check.finished <= result.started:
        return "plan"
    return "probe"
