"""The `credentials` check, which is about the image and not about a container of it. So it starts as no other does."""

from __future__ import annotations

import json
import re
import shlex
import sys
from dataclasses import replace
from functools import partial

from dlmatrix.container_tests.credentials.findings import REPORT_MARK, Finding, Report, in_configuration, with_history
from dlmatrix.matrix.model.contents import OLDEST_PYTHON
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import Failure, Status
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import HARNESS
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.runtimes.container import Container
from dlmatrix.runners.runtimes.image import ImageRuntime
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.memo import Memo
from dlmatrix.runners.verdict.judge import Verdict, against_known_issues

_SCAN = "../credentials/scan.sh"  # from the harness's folder
_IS_FIT = "import gzip, json, sys, tarfile; sys.exit(sys.version_info < (3, 6))"
_MOST_NAMED = 3
_MOST_WARNINGS = 20
_REMEDY = (
    "Revoke what is named, as anyone who can pull the image can read it. Deleting it in a later step only hides it: "
    "give it to the build with `RUN --mount=type=secret`, or to the container when that starts."
)
_NO_LAYERS = (
    "This runner cannot see the image's layers, so a file that a later layer deleted or replaced was not looked at. "
    "To see those, run this check where there is Docker or podman."
)
# By the image's digest and platform. Several cells, and several models of accelerator, may share one image.
_REPORTS = Memo()


class _NotRead(Exception):
    """The search did not come to its end, so it shows nothing."""


def search_for_credentials(job: Job, host: PreparedHost, artifacts: AttemptArtifacts, cancel: CancelToken) -> Verdict:
    """Looks at as much of the image as the host can see, and writes the attempt's log."""
    runtime = host.runtime
    if not isinstance(runtime, ImageRuntime):
        return Verdict(Status.SKIPPED, "wheels have no layers")
    if isinstance(runtime, Container):
        search = partial(_in_layers, runtime, host, job.check.timeout, cancel)
    else:
        search = partial(_without_layers, runtime, host, job.check.timeout, cancel)
    with artifacts.open(artifacts.logs[0]) as log:
        try:
            report = _REPORTS(runtime.tested(None, {}).runtime, search)
        except _NotRead as problem:
            log.write(f"ERROR: {problem}\n".encode())
            return Verdict(Status.ERROR, str(problem))
        remedy = [_REMEDY] if report.failures else []
        log.write("\n".join([*report.lines(), *remedy, ""]).encode())
    warnings = report.warnings
    if len(warnings) > _MOST_WARNINGS:
        warnings = [*warnings[:_MOST_WARNINGS], f"The log has {len(warnings) - _MOST_WARNINGS:,} more warnings."]
    return against_known_issues(job, _verdict(report), report.failures)._replace(warnings=tuple(warnings))


def _in_layers(runtime: Container, host: PreparedHost, seconds: int, cancel: CancelToken) -> Report:
    """Pipes the saved image into the scanner, which runs on the Python of the engine's host, or else on the image's."""
    process = DetachedProcess(runtime.workspace)
    python = sys.executable if isinstance(host.machine.host, LocalHost) else "python3"
    if not host.machine.host.run(shlex.join([python, "-S", "-c", _IS_FIT]), cancel=cancel).code:
        scan = f"{runtime.workspace.files}/{HARNESS}/{_SCAN}"
        scripts = Scripts(shlex.join(["env", f"DLMATRIX_JOB_PYTHON={python}", "sh", scan, "layers"]))
    elif _has_python(host):
        scripts = runtime.scripts(process, Command(_SCAN, ["layers"], interactive=True, avoids_entrypoint=True))
    else:
        raise _NotRead(
            f"Reading the image's layers needs Python {OLDEST_PYTHON} or later, on {host.machine.host.name} or in the "
            "image. Install python3 on the host."
        )
    piped = replace(scripts, run=f"{runtime.save_line} | {{ {scripts.run}; }}")
    return _run(process, piped, "layers", seconds, cancel)


def _without_layers(runtime: ImageRuntime, host: PreparedHost, seconds: int, cancel: CancelToken) -> Report:
    """Looks at a container's files, and at as much of the image's configuration as dlmatrix was given."""
    configuration = json.loads(runtime.configuration or "{}")
    if _has_python(host):
        process = DetachedProcess(runtime.workspace)
        # What an entrypoint fetches or makes as it starts is no part of the image.
        scripts = runtime.scripts(process, Command(_SCAN, ["files"], avoids_entrypoint=True))
        files = _run(process, scripts, "files", seconds, cancel)
    elif configuration:
        unseen = f"No file was looked at, as that needs Python {OLDEST_PYTHON} or later in the image."
        files = Report([], "Looked at no file.", [unseen])
    else:
        raise _NotRead(
            f"Nothing of {runtime.name} could be read: it has no Python {OLDEST_PYTHON} or later, and this machine "
            "could not ask its registry. Log in to that registry here, with `docker login`."
        )
    not_seen = [_NO_LAYERS, *files.unseen]
    if not configuration:
        not_seen.append(
            "The variables, labels and build history were not looked at, as the registry did not give them."
        )
    elif "rootfs" not in configuration:  # Apptainer keeps only the part that starts a container
        not_seen.append("The build history was not looked at, as Apptainer does not keep it.")
    in_files = [with_history(finding, configuration.get("history") or ()) for finding in files.findings]
    return Report([*in_files, *in_configuration(configuration)], files.seen, not_seen)


def _has_python(host: PreparedHost) -> bool:
    return bool(host.probed.python and not host.probed.old_python)


def _run(process: DetachedProcess, scripts: Scripts, what: str, seconds: int, cancel: CancelToken) -> Report:
    printed = bytearray()
    ending = process.run(scripts, printed.extend, cancel, setup=seconds)
    output = printed.decode(errors="replace")
    if ending.why == "timeout":
        raise _NotRead(f"The image's {what} were not read within {seconds} s. Check the host's load and its disk.")
    report = re.search(f"^{REPORT_MARK}(.+)$", output, re.MULTILINE)
    if not (ending.succeeded and report):
        raise _NotRead(f"Could not read the image's {what}: {explain(output)}")
    findings, seen, unseen = json.loads(report[1])
    return Report([Finding(*finding) for finding in findings], seen, unseen)


def _verdict(report: Report) -> Verdict:
    if not (failures := report.failures):
        return Verdict(Status.PASSED)
    found = "; ".join(failures[:_MOST_NAMED])
    if len(failures) > _MOST_NAMED:
        found += f"; and {len(failures) - _MOST_NAMED:,} more, which the log names"
    error = f"The image holds {found}."
    return Verdict(Status.FAILED, f"{error} {_REMEDY}", Failure("exit", 1, error))
