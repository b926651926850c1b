"""Running cells on the user's Slurm cluster."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.planning.plan import Job, Plan
from dlmatrix.runners.cluster import owners
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.lease import LeaseTerms, describe_check
from dlmatrix.runners.cluster.runner import ClusterRunner
from dlmatrix.runners.cluster.scheduler import QueueFull, Scheduler
from dlmatrix.runners.executor.runner import DoctorCheck, NotChecked
from dlmatrix.runners.hosts.workspace import FoundWorkspace, find_workspaces
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.runtimes.cleanup import clean_workspaces
from dlmatrix.runners.slurm.lease import SlurmLease, alone_if_served, required_digest
from dlmatrix.runners.slurm.login import LoginNode
from dlmatrix.runners.slurm.sbatch import gpu_type_for, sbatch_options
from dlmatrix.runners.slurm.scheduler import Slurm
from dlmatrix.runners.slurm.sif import require_apptainer


class SlurmRunner(ClusterRunner):
    """Makes a batch job of each attempt at a check."""

    name = "slurm"

    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        def on_login(look: Callable[[Slurm], str]) -> str:
            with closing(self._connect()) as slurm:
                return look(slurm)

        def greet(slurm: Slurm) -> str:
            return f"{slurm.place} answers. Its nodes have to see {slurm.cache}"

        yield DoctorCheck("cluster", partial(on_login, greet), vital=True)
        if not all(self.builds_wheels(allocation.image) for allocation in plan.allocations):
            yield DoctorCheck("Apptainer", partial(on_login, lambda slurm: require_apptainer(slurm.gateway)))
        yield from self._image_checks(plan, every_cell)
        for job, is_required in self._kinds_of_job(plan, every_cell):
            yield DoctorCheck(f"a job of {job.request}", partial(on_login, partial(_try_out, job)), is_required)

    def _check_image(self, uri: str) -> str:
        return required_digest(self._resolver, uri)

    def _manifest(self, job: Job) -> str:
        description = alone_if_served(describe_check(self._example_name, job, self._settings), job)
        gpu_type = gpu_type_for(description.request, self._settings, lambda: ())
        options = sbatch_options(description, self._context.command.run_id, gpu_type, self._settings)
        return shlex.join(["sbatch", *options])

    def _connect(self) -> Slurm:
        login = LoginNode(self._settings, self._context.cancel)
        try:
            return Slurm(login, self._context.command.run_id, self._settings)
        except BaseException:
            login.close()
            raise

    def _new_lease(self, terms: LeaseTerms) -> SlurmLease:
        return SlurmLease(terms, self._uri_of(terms.allocation.image), self._resolver, self._uv_settings)

    def _uri_of(self, image: Image) -> str | None:
        return None if self.builds_wheels(image) else required_uri(image, self._settings)

    def _clean(self, scheduler: Scheduler) -> list[str]:
        assert isinstance(scheduler, Slurm)
        problems = super()._clean(scheduler)

        def knowing_its_owner(workspace: FoundWorkspace) -> FoundWorkspace:
            return workspace._replace(abandoned=owners.is_abandoned(workspace.path.rpartition("-")[2]))

        found = find_workspaces(scheduler.gateway, scheduler.runs_folder)
        ours = [knowing_its_owner(one) for one in found if one.path.startswith(f"{scheduler.runs_folder}/")]
        return problems + clean_workspaces(scheduler.gateway, ours, None, self._settings, self._context.progress.say)


def _try_out(job: JobDescription, slurm: Slurm) -> str:
    try:
        slurm.try_out(job)
    except QueueFull as refusal:
        raise NotChecked(f"a run would wait, as you have as many jobs as you may. {refusal}") from None
    if job.request.chips and job.request.processor != "gpu":
        noun = PROCESSORS[job.request.processor].noun
        raise NotChecked(f"Slurm has no name for a {noun}, so it would give any whole node. Choose a --partition.")
    return "sbatch would accept it"
