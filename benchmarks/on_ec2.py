"""The measures that launch hosts, in the lab. Each yields its figures by name."""

import json
import re
import sys
from datetime import datetime

from benchmarks.figures import Comparison, Figure, in_rounds, passing, timed
from tests.project import REPOSITORY, Project

HERE = REPOSITORY / "benchmarks"
PEAK_MEMORY = """
    import atexit
    atexit.register(lambda: print(open("/proc/self/status").read()))
"""


def toy(lab):
    lab.reset()
    project = Project(lab.home / "project", lab)
    project.uri = lab.publish("busybox", "toy:1")
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{project.uri}")']
    return project


def host_seconds(lab):
    """From each launch request to its terminate request."""
    launched, ended = (
        sum(call.time for call in lab.calls_to(action)) for action in ("RunInstances", "TerminateInstances")
    )
    return ended - launched


def checks_in_turn(lab):
    project, count = toy(lab), 20
    for number in range(count):
        project.check(f"c{number}", "true", alone=True)
    passing(project.run("--keep", "always", "--check", "c0"))
    [key] = lab.home.glob(".cache/dlmatrix/kept/*/*/key")

    def ours():
        passing(project.run())
        first, *_, last = sorted(project.result()["checks"], key=lambda check: check["finished"])
        span = datetime.fromisoformat(last["finished"]) - datetime.fromisoformat(first["finished"])
        return first["seconds"] + span.total_seconds()

    def bare():
        arguments = lab.instances[0].address, key, project.uri, str(count)
        return float(passing(lab.run(sys.executable, HERE / "bare_docker.py", *arguments)).stdout)

    # Docker's own start varies by more than the target allows, so this takes more rounds than the others.
    yield "20 trivial checks in turn, against bare docker run", Comparison(*in_rounds(21, ours, bare)).at_most(1.1)


def torch_cell(lab):
    checks = ["collectives", "ddp", "uneven-gather"]

    def fresh():
        return toy(lab), lab.publish("torch", "pytorch:2.13.0-cpu-amzn2023")

    def ours():
        project, _ = fresh()
        cell = "-f", REPOSITORY / "noxfile.py", "-s", "pytorch-2.13-cpu-gloo"
        passing(project.nox(*cell, "--", "--check", ",".join(checks)))
        return host_seconds(lab)

    def by_hand():
        project, image = fresh()
        scripts = (f"{check.replace('-', '_')}.py" for check in checks)
        passing(lab.run("sh", "-e", HERE / "by_hand.sh", image, REPOSITORY, *scripts, cwd=project.folder))
        return host_seconds(lab)

    yield "a torch cell, against a shell script", Comparison(*in_rounds(7, ours, by_hand)).at_most(1.0)


def sharing(lab):
    work = [("single", 1, 8), ("single", 1, 6), ("single", 1, 4), ("single", 1, 2), ("gloo", 2, 6), ("ring", 2, 6)]
    cores = 2  # of the type that these checks are given
    perfectly_packed = sum(ranks * seconds for _, ranks, seconds in work) / cores

    def declared():
        project = toy(lab)
        for number, (backend, _, seconds) in enumerate(work):
            project.check(f"c{number}", f"sleep {seconds}", backends=backend, timeout=10 * seconds, memory_gib=1)
        return project

    def together():
        project = declared()
        passing(project.nox("-s", "run", "--", "toy-*"))
        waits = (
            phase["seconds"] for phase in project.result()["phases"] if phase["name"] in ("launch", "boot", "pull")
        )
        return host_seconds(lab), sum(waits) + perfectly_packed

    def apart():
        project = declared()
        for number, (backend, _, _) in enumerate(work):
            passing(project.run("--check", f"c{number}", cell=f"toy-1.0-cpu-{backend}"))
        return host_seconds(lab)

    shared, each_alone = in_rounds(3, together, apart)
    ours, ideal = zip(*shared, strict=True)
    yield "host-seconds, against the ideal", Comparison(ours, ideal).at_most(1.1)
    yield "host-seconds, against an instance for each check", Comparison(ours, each_alone).at_most(1.0)


def reused_run(lab):
    project = toy(lab)
    for number in range(10):
        project.check(f"c{number}", "true")
    passing(project.run())
    [seconds] = in_rounds(5, lambda: timed(lambda: passing(project.run("--reuse"))))
    launches, slowest = len(lab.instances) - 1, max(seconds)
    yield "a fully reused run", Figure(f"{launches} launches, {slowest:.1f} s at most", not launches and slowest < 3)


def fifty_hosts(lab):
    project, count = toy(lab), 50
    project.images = [f'Image("toy", "1.{minor}", "cpu", uri="{project.uri}")' for minor in range(count)]
    project.extra = PEAK_MEMORY
    # Long enough for the last host to be up before the first is done.
    project.check("wait", "sleep 180")
    lab.faults.rate_limit(2)
    run = passing(project.nox("-s", "run", "--", "toy-*", "--max-hosts", count))
    passed = sum(json.loads(path.read_text())["status"] == "passed" for path in project.result_files())
    launches = [call.time for call in lab.calls_to("RunInstances") if call.outcome != "RequestLimitExceeded"]
    at_once = sum(moment < lab.calls_to("TerminateInstances")[0].time for moment in launches)
    left, megabytes = len(lab.leftovers()), int(re.search(r"VmHWM:\s+(\d+) kB", run.stdout)[1]) * 1024 // 10**6
    text = f"{at_once} up at once, launched in {launches[-1] - launches[0]:.0f} s, {passed} passed, {left} left"
    met = passed == at_once == count and not left and megabytes < 300
    yield "50 hosts at 2 requests a second", Figure(f"{text}, {megabytes} MB", met)


MEASURES = [checks_in_turn, torch_cell, sharing, reused_run, fifty_hosts]
