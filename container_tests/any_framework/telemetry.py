"""AWS's telemetry reports when the framework is imported, respects the opt-out, and costs little time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Dict, List, Optional

from container_tests.any_framework import device_proof
from container_tests.common import job
from container_tests.common.verdict import require

MODULE = {"pytorch": "torch", "tensorflow": "tensorflow"}[job.FRAMEWORK]
REPORTS = ("test_request.txt", "test_tag_request.txt")
FOLDERS = (Path(tempfile.gettempdir()), Path("/tmp"))  # AWS's hook ignores TMPDIR
HOOK_SECONDS = 5  # the hook runs in the background, and gives up after this long
OPT_OUTS = ("true", "True", "TRUE")
NOT_OPT_OUTS = (None, "false")


def import_framework(opt_out: Optional[str]) -> float:
    """Returns the seconds that it took."""
    environment = dict(os.environ, TEST_MODE="1")
    environment.pop("OPT_OUT_TRACKING", None)
    if opt_out is not None:
        environment["OPT_OUT_TRACKING"] = opt_out
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {MODULE}"], env=environment, check=True)
    return time.perf_counter() - started


def modification_times() -> Dict[Path, int]:
    paths = (folder / name for folder in FOLDERS for name in REPORTS)
    return {path: path.stat().st_mtime_ns for path in paths if path.exists()}


def reports_written(since: Dict[Path, int]) -> List[str]:
    """Waits until both are there, or until the hook must have ended."""
    deadline = time.monotonic() + HOOK_SECONDS
    while True:
        written = {path.name for path, modified in modification_times().items() if since.get(path) != modified}
        if len(written) == len(REPORTS) or time.monotonic() > deadline:
            return sorted(written)
        time.sleep(0.1)


def check_opting_out() -> List[float]:
    before = modification_times()
    seconds = [import_framework(value) for value in OPT_OUTS]
    written = reports_written(before)
    require(not written, f"{' and '.join(written)} written although OPT_OUT_TRACKING was one of {OPT_OUTS}")
    return seconds


def check_reporting(opt_out: Optional[str]) -> float:
    before = modification_times()
    seconds = import_framework(opt_out)
    missing = sorted(set(REPORTS) - set(reports_written(before)))
    require(
        not missing,
        f"importing {MODULE} did not write {' or '.join(missing)} (OPT_OUT_TRACKING={opt_out or ''}). "
        "The hook needs to reach the instance's metadata, and a role that allows ec2:CreateTags",
    )
    return seconds


def main() -> None:
    device_proof.require_device()
    # The quickest of several imports, since noise only ever adds time.
    without = min(check_opting_out())
    with_telemetry = min(check_reporting(value) for value in NOT_OPT_OUTS)
    job.record(import_seconds=round(with_telemetry, 2), opted_out_import_seconds=round(without, 2))
    require(
        with_telemetry <= without * 1.2 + 0.5,
        f"telemetry slows the import from {without:.2f} s to {with_telemetry:.2f} s, more than 20% + 0.5 s",
    )


if __name__ == "__main__":
    main()
