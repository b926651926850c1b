"""How much time and memory `nox -s report` takes in each format, and how that grows.

    python benchmarks/report_speed.py [--cells 3000] [--repeats 3]
    python benchmarks/report_speed.py --cells 100 --nights 365 [--latest] [--format html]

The results are generated: five checks to a cell, each with a metric and a log of 4 KB, 150 packages, and a failure in
every tenth result. Each night has a new image with one package changed, and only the last two weeks keep their logs.
Each figure is for the whole command, with every cell registered as a session and named by a glob. It is set against
the same command on a third of the nights or, with one night, on a third of the cells.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

REPOSITORY = Path(__file__).parents[1]
sys.path.insert(0, str(REPOSITORY))

from dlmatrix.matrix.results.result import (  # noqa: E402
    CellResult,
    CheckResult,
    Failure,
    HostResult,
    Phase,
    RanOn,
    Source,
    Status,
    Tested,
)
from dlmatrix.matrix.results.serialize import dumps  # noqa: E402

FORMATS = ("table", "markdown", "junit", "json", "html")
BACKENDS = ("single", "gloo", "mpi", "horovod", "ring")
CHECKS = ("standalone", "mnist", "collectives", "ddp", "telemetry")
PACKAGES = 150
NIGHTS_WITH_LOGS = 14
LAST_NIGHT = datetime(2026, 1, 1, tzinfo=timezone.utc)
LOG = "".join(f"step {step:3}: loss 0.{999 - step}, 812 images/s, lr 0.001\n" for step in range(93))
NOXFILE = """
from dlmatrix import Check, Image, Matrix, register
images = [Image("toy", f"1.{{minor}}", "cpu") for minor in range({versions})]
register(Matrix(images, [Check(name, "noxfile.py", backends={backends}) for name in {checks}]))
"""


class Measurement(NamedTuple):
    """One run of the command."""

    cpu_seconds: float
    wall_seconds: float
    memory_mb: float
    report_mb: float


def write_project(folder: Path, cells: int, nights: int) -> None:
    versions = cells // len(BACKENDS)
    (folder / "noxfile.py").write_text(NOXFILE.format(versions=versions, backends=BACKENDS, checks=CHECKS))
    for nights_ago in range(nights):
        for number in range(versions * len(BACKENDS)):
            write_result(folder / "results" / f"night-{nights_ago}" / f"shard-{number}", number, nights_ago)


def write_result(folder: Path, number: int, nights_ago: int) -> None:
    minor, backend = divmod(number, len(BACKENDS))
    started = LAST_NIGHT - timedelta(days=nights_ago)
    folder.mkdir(parents=True)
    checks = []
    for index, name in enumerate(CHECKS):
        error = None
        if index == 0 and (number + nights_ago // 3) % 10 == 0:
            error = f"RuntimeError: fault {number % 70}"
        checks.append(made_up_check(name, error, started + timedelta(minutes=index + 3), f"i-{number}"))
        if nights_ago < NIGHTS_WITH_LOGS:
            log = folder / str(checks[-1].log)
            log.parent.mkdir(parents=True)
            log.write_text(LOG + (error or "done"))
    result = CellResult(
        f"run-{nights_ago}-{number}",
        f"toy-1.{minor}-cpu-{BACKENDS[backend]}",
        tuple(checks),
        Tested(f"registry.example.com/toy:1.{minor}", f"sha256:{minor:06x}{nights_ago:06x}".ljust(71, "f")),
        started,
        packages={f"package-{at}": f"{minor}.{9 - (nights_ago + at) // PACKAGES}" for at in range(PACKAGES)},
        hosts=(HostResult(f"i-{number}", "4 cores", "c6i.xlarge", cost_usd=0.02),),
        phases=(Phase("launch", started, 60), Phase("pull", started + timedelta(minutes=1), 60)),
        git=Source(f"{nights_ago:07x}".ljust(40, "0"), dirty=False),
    )
    (folder / "result.json").write_text(dumps(result))


def made_up_check(name: str, error: str | None, finished: datetime, host: str) -> CheckResult:
    return CheckResult(
        name,
        Status.FAILED if error else Status.PASSED,
        error,
        seconds=60,
        finished=finished,
        hardware="c6i.xlarge",
        attempts=1,
        log=f"checks/{name}/attempt-1/output.log",
        metrics={"loss": 0.1},
        rerun="nox",
        ran_on=RanOn("cpu", architecture="x86_64", hosts=(host,)),
        failure=Failure("exit", 1, error) if error else None,
    )


def measure(folder: Path, style: str, flags: Sequence[str]) -> Measurement:
    command = [sys.executable, "-m", "nox", "-s", "report", "--", "*", "--format", style, "--output", style, *flags]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    clock = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - clock
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    size = (folder / style).stat().st_size
    return Measurement(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1e3, size / 1e6)


def measure_all(cells: int, nights: int, options: argparse.Namespace) -> list[Measurement]:
    """The best of the repeats, for each format."""
    flags = ["--latest"] if options.latest else []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, cells, nights)
        return [min(measure(folder, style, flags) for _ in range(options.repeats)) for style in options.format]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=3000)
    parser.add_argument("--nights", type=int, default=1)
    parser.add_argument("--latest", action="store_true")
    parser.add_argument("--format", nargs="+", default=FORMATS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.nights >= 3:
        thirds = measure_all(options.cells, options.nights // 3, options)
    else:
        thirds = measure_all(options.cells // 3, options.nights, options)
    wholes = measure_all(options.cells, options.nights, options)
    rows = [
        (style, *whole, whole.cpu_seconds / third.cpu_seconds, whole.memory_mb / third.memory_mb)
        for style, third, whole in zip(options.format, thirds, wholes, strict=True)
    ]
    print(f"{options.cells:,} cells, {options.nights} nights, best of {options.repeats}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    headers = ["format", "CPU s", "wall s", "memory MB", "report MB", "CPU against a third", "memory against a third"]
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
