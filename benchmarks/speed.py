"""What dlmatrix adds to the work itself, side by side with the alternative: python -m benchmarks.speed [NAME...]"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from benchmarks.rivals import reframe_seconds, tmt_seconds
from matrix.catalog import CATALOG
from matrix.cost import Lifetime
from matrix.hardware import bundled_types
from matrix.matrix import Matrix
from matrix.plan import Request, make_plan
from matrix.report.plan import PlanReport
from tests.lab.lab import Lab
from tests.project import REPOSITORY, Project

BARE_DOCKER = """
import glob, sys, time, fabric, socket
address, image, count = sys.argv[1:]
[key] = glob.glob("../.cache/dlmatrix/kept/*/*/key")
connection = fabric.Connection(address, "ec2-user", connect_kwargs={"key_filename": key})
connection.open()
connection.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
started = time.monotonic()
for _ in range(int(count)):
    channel = connection.transport.open_session()
    channel.exec_command(f"docker run --rm {image} true")
    assert channel.recv_exit_status() == 0
print(time.monotonic() - started)
"""
PEAK_MEMORY = """
    import atexit
    atexit.register(lambda: print(open("/proc/self/status").read()))
"""


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def passing(run):
    if run.returncode:
        raise SystemExit(run.stdout)
    return run


def toy(lab):
    lab.reset()
    project = Project(lab.home / "project", lab)
    project.uri = lab.publish("busybox", "toy:1")
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{project.uri}")']
    return project


def host_seconds(lab):
    """From each launch request to its terminate request."""
    return sum(it.time for it in lab.calls_to("TerminateInstances")) - sum(
        it.time for it in lab.calls_to("RunInstances")
    )


def checks_in_turn(lab, _folder):
    project = toy(lab)
    for number in range(20):
        project.check(f"c{number}", "true", alone=True)
    passing(project.run("--keep", "always"))
    checks = sorted(project.result()["checks"], key=lambda it: it["finished"])
    span = datetime.fromisoformat(checks[-1]["finished"]) - datetime.fromisoformat(checks[0]["finished"])
    ours = span.total_seconds() + checks[0]["seconds"]
    bare_run = sys.executable, "-c", BARE_DOCKER, lab.instances[0].address, project.uri, "20"
    bare = float(passing(lab.run(*bare_run, cwd=project.folder)).stdout)
    return f"{ours / bare:.2f} times bare `docker run` ({ours:.1f} s against {bare:.1f} s)"


def torch_cell(lab, _folder):
    def ours(project, _image):
        checks = "--check", "collectives,ddp,uneven-gather"
        return project.nox("-f", REPOSITORY / "noxfile.py", "-s", "pytorch-2.13-cpu-gloo", "--", *checks)

    def by_hand(project, image):
        scripts = "collectives.py", "ddp.py", "uneven_gather.py"
        return lab.run(
            "sh", "-e", REPOSITORY / "benchmarks/by_hand.sh", image, REPOSITORY, *scripts, cwd=project.folder
        )

    seconds = []
    for way in (ours, by_hand):
        passing(way(toy(lab), lab.publish("torch", "pytorch:2.13.0-cpu-amzn2023")))
        seconds.append(host_seconds(lab))
    return f"{seconds[0] / seconds[1]:.2f} times the shell script ({seconds[0]:.1f} s against {seconds[1]:.1f} s)"


def sharing(lab, _folder):
    project, cores = toy(lab), 2
    work = [("single", 1, 8), ("single", 1, 6), ("single", 1, 4), ("single", 1, 2), ("gloo", 2, 6), ("ring", 2, 6)]
    for number, (backend, _, seconds) in enumerate(work):
        project.check(f"c{number}", f"sleep {seconds}", backends=backend, timeout=10 * seconds, memory_gib=1)
    passing(project.nox("-s", "run", "--", "toy-*"))
    ours = host_seconds(lab)
    boot_and_pull = sum(it["seconds"] for it in project.result()["phases"] if it["name"] in ("launch", "boot", "pull"))
    ideal = boot_and_pull + sum(ranks * seconds for _, ranks, seconds in work) / cores
    for number, (backend, _, _) in enumerate(work):
        passing(project.run("--check", f"c{number}", cell=f"toy-1.0-cpu-{backend}"))
    apart = host_seconds(lab) - ours
    return f"{ours / ideal:.2f} times the ideal, {ours / apart:.2f} times an instance a check ({ours:.1f} s)"


def local_checks(_lab, folder):
    project = Project(folder / "local")
    for number in range(50):
        project.check(f"c{number}", "true", memory_gib=0.1)
    ours = statistics.median(timed(lambda: passing(project.run())) for _ in range(3))
    reframe, tmt = reframe_seconds(folder / "reframe", 50), tmt_seconds(folder / "tmt", 50)
    return f"{reframe / ours:.1f} times faster than ReFrame, {tmt / ours:.1f} than tmt ({ours:.1f} s)"


def reused_run(lab, _folder):
    project = toy(lab)
    for number in range(10):
        project.check(f"c{number}", "true")
    passing(project.run())
    seconds = timed(lambda: passing(project.run("--reuse")))
    return f"{len(lab.instances) - 1} launches, {seconds:.1f} s"


def fifty_hosts(lab, _folder):
    project = toy(lab)
    project.images = [f'Image("toy", "1.{minor}", "cpu", uri="{project.uri}")' for minor in range(50)]
    project.extra = PEAK_MEMORY
    # Long enough for the last host to be up before the first is done.
    project.check("wait", "sleep 100")
    lab.faults.rate_limit(2)
    run = passing(project.nox("-s", "run", "--", "toy-*", "--max-hosts", "50"))
    passed = sum(json.loads(path.read_text())["status"] == "passed" for path in project.result_files())
    first_end = lab.calls_to("TerminateInstances")[0].time
    at_once = sum(it.time < first_end and it.outcome != "RequestLimitExceeded" for it in lab.calls_to("RunInstances"))
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", run.stdout)[1]) // 1024
    return f"{passed} passed, {at_once} up at once, {len(lab.leftovers())} left behind, {peak} MB"


def larger_plan(_lab, _folder):
    def plan(copies):
        images = [replace(it, variant=f"{it.variant or ''}{n}") for n in range(copies) for it in CATALOG.images]
        made = make_plan(Matrix(images, CATALOG.checks).squares().values(), Request(), bundled_types())
        return PlanReport(made, "ec2", str, lambda it: Lifetime.of(it.jobs, 600)).table()

    one, ten = (min(timed(lambda n=copies: plan(n)) for _ in range(3)) for copies in (1, 10))
    return f"{ten / one:.1f} times as long ({ten:.2f} s against {one:.2f} s)"


def listing(_lab, folder):
    (folder / "noxfile.py").write_text("import nox\n@nox.session\ndef empty(session): pass")

    def seconds(place):
        return timed(
            lambda: subprocess.run([sys.executable, "-m", "nox", "-l"], cwd=place, capture_output=True, check=True)
        )

    ours, empty = map(statistics.median, zip(*((seconds(REPOSITORY), seconds(folder)) for _ in range(15)), strict=True))
    return f"{ours / empty:.2f} times an empty noxfile ({ours:.2f} s against {empty:.2f} s)"


MEASURES = [listing, larger_plan, local_checks, checks_in_turn, sharing, reused_run, torch_cell, fifty_hosts]


def main(names):
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        for measure in MEASURES:
            if not names or measure.__name__ in names:
                print(f"{measure.__name__}: {measure(lab, Path(folder))}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
