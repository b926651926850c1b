"""Results made to order, for what a real run cannot be made to do on demand."""

import itertools
from datetime import datetime, timedelta, timezone

from dlmatrix.matrix.analysis.named_image import ImageNames
from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import CellResult, CheckResult, RanOn, Source, Status, Tested
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps

CELL = "toy-1.0-cpu-single"
GPU_CELL = "toy-1.0-gpu-single"
TAG = "127.0.0.1:9/toy:1"  # the gate asks a tag's registry, and nothing listens there
OLD_DIGEST, DIGEST = "sha256:" + "a" * 64, "sha256:" + "b" * 64
IMAGE, OLD_IMAGE = Tested(image=TAG, digest=DIGEST), Tested(image=TAG, digest=OLD_DIGEST)
WHEELS = Tested(wheels=("numpy==2.1.0", "toy==1.0.0+cpu"), python="3.11.7")
STORED = [status for status in Status if status is not Status.NOT_RUN]
DAY = 24 * 60
_numbers = itertools.count()


def minute(number):
    return datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(minutes=number)


def check(name, status, at=0, **fields):
    return CheckResult(name, Status(status), **{"finished": minute(at), "attempts": 1, **fields})


def result_file(*checks, cell=CELL, tested=IMAGE, at=0, fields=None, **statuses):
    """One cell of a run of its own. Checks can also be given as name="status"."""
    checks = (*checks, *(check(name, status, at) for name, status in statuses.items()))
    run_id = f"run-{next(_numbers)}"
    result = CellResult(run_id, cell, checks, tested, minute(at), **(fields or {}))
    return ResultFile(result, f"results/{run_id}/{cell}")


def on_gpu(model, status, at=0, **options):
    """A run of the check `a` on that model."""
    ran_on = model and RanOn("gpu", model, 1)
    return result_file(check("a", status, at, ran_on=ran_on), cell=GPU_CELL, at=at, **options)


def with_library(revision, tested=IMAGE):
    return Tested(tested.image, tested.digest, tested.wheels, tested.python, (f"mylib ({revision})",), ("mylib",))


def merge(files, now=None):
    return ResultSet.of(files, now=now).merged


def of_image(files, image, now=None, ask=lambda name: None):
    return ResultSet.of(files, now=now, mark=Request(ImageNames(image, ask)).mark)


def statuses_of(merged):
    return {check.name: check.status.value for check in merged.checks}


def report_of(*files, log="", now=None, **options):
    return Report(ResultSet.of(files, now=now), lambda check, size: log, now=now, **options)


def store(folder, *files):
    """Writes each result below `folder`, and returns the last one's path."""
    for file in files:
        path = folder / file.folder / "result.json"
        path.parent.mkdir(parents=True)
        path.write_text(dumps(file.result))
    return path


def nightly(night, status, numpy="1.26", cell=CELL):
    """One night's run of the check `a`, on that night's image and commit."""
    fields = {"packages": {"numpy": numpy}, "git": Source(str(night) * 40, dirty=False)}
    outcome = check("a", status, night * DAY, seconds=10 + night % 3, metrics={"images/s": 800.0 - night})
    return result_file(outcome, cell=cell, tested=Tested(TAG, f"sha256:{night:x}"), at=night * DAY, fields=fields)
