"""The measures that need no host. Each yields its figures by name."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.figures import Comparison, in_rounds, passing, timed
from benchmarks.rivals import reframe_seconds, tmt_seconds
from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.cost import Lifetime
from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.runners.support.logfile import LogFile
from dlmatrix.runners.support.redaction import Redactor
from tests.project import REPOSITORY, Project

LAST_RELEASE = "fe6dde0"


def listing(folder):
    (folder / "noxfile.py").write_text("import nox\n@nox.session\ndef empty(session): pass")

    def list_in(place):
        command = [sys.executable, "-m", "nox", "-l"]
        return lambda: timed(lambda: subprocess.run(command, cwd=place, capture_output=True, check=True))

    seconds = in_rounds(15, list_in(REPOSITORY), list_in(folder))
    yield "nox -l, against an empty noxfile", Comparison(*seconds).at_most(1.4)


def first_cell(folder):
    """Each side has a cache of its own, which the round that is not counted fills."""
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    (folder / "released").mkdir()
    subprocess.run(["tar", "-xf", "-"], cwd=folder / "released", input=archive.stdout, check=True)

    def run_in(checkout, name):
        command = [sys.executable, "-m", "nox", "-s", "pytorch-2.13-cpu-gloo", "--", "--on", "local"]
        command += ["--results", str(folder / name / "results")]
        env = {**os.environ, "XDG_CACHE_HOME": str(folder / name), "PYTHONDONTWRITEBYTECODE": ""}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return lambda: timed(lambda: passing(subprocess.run(command, cwd=checkout, env=env, **output)))

    seconds = in_rounds(3, run_in(REPOSITORY, "new"), run_in(folder / "released", "old"))
    yield f"the README's first cell, against {LAST_RELEASE}", Comparison(*seconds).at_most(0.8)


def larger_plan(_folder):
    def plan(copies):
        images = [
            replace(image, variant=f"{image.variant or ''}{n}") for n in range(copies) for image in CATALOG.images
        ]
        made = make_plan(Matrix(images, CATALOG.checks).specs().values(), PlanOptions(), bundled_types())
        return PlanReport(made, "ec2", str, lambda allocation: Lifetime.of(allocation.jobs, 600)).table()

    seconds = in_rounds(7, lambda: timed(lambda: plan(10)), lambda: timed(lambda: plan(1)))
    yield "a plan of ten catalogs, against one", Comparison(*seconds).at_most(12)


def ten_thousand_cells(_folder):
    base = CATALOG.only("pytorch-2.16-gpu-single", "pytorch-2.16-gpu-nccl")

    def plan(cells):
        pythons = ["3.11", "3.12", "3.13", "3.14", "3.15"]
        numpys = [f"2.{minor}" for minor in range(cells // 20)]
        matrix = base.across(python=pythons, numpy=numpys, accelerator=["T4", "L4"])
        matrix.validate()
        made = make_plan(matrix.specs().values(), PlanOptions(), bundled_types())
        assert len(made.cells) == cells
        return PlanReport(made, "ec2", str, lambda allocation: Lifetime.of(allocation.jobs, 600)).table()

    seconds = in_rounds(5, lambda: timed(lambda: plan(10_000)), lambda: timed(lambda: plan(1_000)))
    yield "a plan of 10,000 cells, against 1,000", Comparison(*seconds).at_most(12)


def local_checks(folder):
    project, count = Project(folder / "project"), 50
    for number in range(count):
        project.check(f"c{number}", "true")

    def afresh(rival):
        return lambda: rival(Path(tempfile.mkdtemp(dir=folder), "tests"), count)

    ours, reframe, tmt = in_rounds(
        5, lambda: timed(lambda: passing(project.run())), afresh(reframe_seconds), afresh(tmt_seconds)
    )
    yield "50 trivial checks in ReFrame, against ours", Comparison(reframe, ours).at_least(5)
    yield "50 trivial checks in tmt, against ours", Comparison(tmt, ours).at_least(5)


def many_checks(folder):
    def cpu_seconds(count):
        project = Project(folder / str(count))
        project.extra = 'import atexit, time; atexit.register(lambda: print("CPU", time.process_time()))'
        for number in range(count):
            project.check(f"c{number}", "true", memory_gib=0.1)
        return lambda: float(re.search(r"CPU (\S+)", passing(project.run()).stdout)[1])

    seconds = in_rounds(3, cpu_seconds(1000), cpu_seconds(100))
    yield "our own CPU time for 1,000 checks, against 100", Comparison(*seconds).at_most(12)


def reuse_among_many(folder):
    def with_stored_runs(count):
        project = Project(folder / f"reuse-{count}")
        for number in range(count):
            project.check(f"c{number}", "true", memory_gib=0.1)
        for _ in range(30):
            passing(project.run())
        return project

    def run_in(project, *flags):
        def run():
            seconds = timed(lambda: passing(project.run("--run-id", "measured", *flags)))
            assert all(bool(check["reused_from"]) == bool(flags) for check in project.result()["checks"])
            shutil.rmtree(project.folder / "results/measured")
            return seconds

        return run

    few, many = with_stored_runs(40), with_stored_runs(400)
    reused, fewer, afresh = in_rounds(5, run_in(many, "--reuse"), run_in(few, "--reuse"), run_in(many))
    yield "--reuse of 400 checks over 30 stored runs, against 40", Comparison(reused, fewer).at_most(12)
    yield "the same, against running them", Comparison(reused, afresh).at_most(1)


def long_secret(folder):
    log = b"".join(b"step %d: loss 0.%d ... see https://host/runs\n" % (step, 7919 * step) for step in range(400_000))

    def write_with(lines):
        redactor = Redactor({})
        redactor.add("\n".join(os.urandom(32).hex() for _ in range(lines)))

        def write():
            with LogFile(folder / "log", redactor) as file:
                for start in range(0, len(log), 2**16):
                    file.write(log[start : start + 2**16])

        return lambda: timed(write)

    seconds = in_rounds(5, write_with(50), write_with(1))
    yield "a log with a secret of 50 lines to hide, against one line", Comparison(*seconds).at_most(1.5)


MEASURES = [
    listing,
    first_cell,
    larger_plan,
    ten_thousand_cells,
    local_checks,
    many_checks,
    reuse_among_many,
    long_secret,
]
