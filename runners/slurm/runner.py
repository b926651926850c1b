"""Running cells on the user's Slurm cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.matrix.planning.request import Request, request_for
from dlmatrix.runners.cluster import owners
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.lease import LeaseTerms, check_seconds
from dlmatrix.runners.cluster.runner import ClusterRunner
from dlmatrix.runners.cluster.scheduler import Scheduler
from dlmatrix.runners.executor.runner import DoctorCheck
from dlmatrix.runners.hosts.workspace import FoundWorkspace, find_workspaces
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.runtimes.cleanup import clean_workspaces
from dlmatrix.runners.slurm.lease import SlurmLease
from dlmatrix.runners.slurm.login import LoginNode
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
        longest: dict[Request, int] = {}
        for job in (job for allocation in plan.allocations for job in allocation.jobs):
            request = request_for(job, self._settings.extra_memory)
            longest[request] = max(longest.get(request, 0), check_seconds(job))
        for request, seconds in longest.items():
            trial = partial(_try_out, JobDescription("dlmatrix-doctor", "doctor", request, seconds))
            yield DoctorCheck(f"a job of {request}", partial(on_login, trial), required=every_cell or not request.chips)
        yield from self._image_checks(plan, every_cell)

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
    slurm.try_out(job)
    return "sbatch would accept it"
