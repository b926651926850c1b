"""Jobs, and what they leave, for testing the executor's parts without running one."""

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.verdict.check_output import CheckOutput, is_record


def job_of(processor="cpu", **fields):
    specs = Matrix([Image("toy", "1.0", processor)], [Check("c", "c.py", **fields)]).specs().values()
    [job] = make_plan(specs, PlanOptions(), ()).cells[0].jobs
    return job


def exited(code, why="exited", started=True, disk_full=False):
    return Exit(code, why, started, has_files=True, disk_full=disk_full)


def output_in(folder):
    return CheckOutput(
        folder, records={path.name: path.read_bytes() for path in folder.iterdir() if is_record(path.name)}
    )
