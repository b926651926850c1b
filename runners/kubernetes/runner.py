"""Running cells on the user's Kubernetes cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Job, Plan
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.cluster.lease import LeaseTerms, describe_check
from dlmatrix.runners.cluster.runner import ClusterRunner
from dlmatrix.runners.config.command_line import Flags
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.runner import DoctorCheck, NotChecked
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.kubernetes.doctor import Doctor
from dlmatrix.runners.kubernetes.kubectl import Kubectl
from dlmatrix.runners.kubernetes.lease import KubernetesLease
from dlmatrix.runners.kubernetes.manifests import MANAGED_BY, job_manifest
from dlmatrix.runners.kubernetes.printing import as_yaml, likely_secrets
from dlmatrix.runners.kubernetes.scheduler import Kubernetes
from dlmatrix.runners.support.errors import NoVerdict


class KubernetesRunner(ClusterRunner):
    """Makes a Job of each attempt at a check."""

    name = "kubernetes"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        for secret in likely_secrets(context.settings.pod_template):
            if without_logins(secret) == secret:
                context.redactor.add(secret)
            else:  # the rest of a URL may also be in the image's name
                context.redactor.add_urls(secret)

    def plan(self, specs: Sequence[CellSpec]) -> Plan:
        plan = super().plan(specs)
        cells = [
            replace(cell, warnings=(*cell.warnings, _no_image(cell.image))) if self.builds_wheels(cell.image) else cell
            for cell in plan.cells
        ]
        return replace(plan, cells=tuple(cells))

    @cached_property
    def location(self) -> Flags:
        try:
            kubectl = Kubectl.configured(self._settings)
        except NoVerdict:
            return ()  # the run will say so
        chosen = {"--kube-context": kubectl.context, "--namespace": kubectl.namespace}
        return [[flag, value] for flag, value in chosen.items() if value]

    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        yield DoctorCheck("cluster", lambda: f"{self._connect().place} answers", vital=True)
        doctor = Doctor(Kubectl.configured(self._settings), self._context.command.run_id, self._settings, self._user_of)
        yield from self._image_checks(plan, every_cell)
        with_images = [one for one in plan.allocations if not self.builds_wheels(one.image)]
        plan = replace(plan, allocations=tuple(with_images))
        yield from doctor.checks(self._kinds_of_job(plan, every_cell))
        for image, is_required in self._images_to_check(plan, every_cell).items():
            yield from doctor.user_checks(self._uri_of(image), is_required)

    def _connect(self) -> Kubernetes:
        kubectl = Kubectl.configured(self._settings)
        try:
            kubectl.get("jobs", f"--selector={MANAGED_BY}=dlmatrix,!{MANAGED_BY}")  # matches none, so it is cheap
        except NoVerdict as problem:
            raise NoVerdict(f"Could not use {kubectl}. {problem} Check --kube-context, and your login.") from None
        return Kubernetes(kubectl, self._context.command.run_id, self._settings)

    def _new_lease(self, terms: LeaseTerms) -> KubernetesLease:
        return KubernetesLease(terms, self._uri_of(terms.allocation.image), self._resolver)

    def _uri_of(self, image: Image) -> str:
        if self.builds_wheels(image):
            raise NoVerdict(_no_image(image))
        return required_uri(image, self._settings)

    def _check_image(self, uri: str) -> str:
        if not (digest := self._resolver.published_digest(uri)):
            raise NotChecked(f"this machine cannot ask the registry about {uri}. The nodes may still pull it.")
        return digest

    def _user_of(self, uri: str) -> str | None:
        image = self._resolver.described(uri)
        return image.contents.user if image else None

    def _manifest(self, job: Job) -> str:
        if self.builds_wheels(job.image):
            return f"# {_no_image(job.image)}"
        description = replace(describe_check(self._example_name, job, self._settings), image=self._uri_of(job.image))
        manifest = job_manifest(description, self._context.command.run_id, self._settings)
        return as_yaml(manifest, likely_secrets(self._settings.pod_template))


def _no_image(image: Image) -> str:
    return f"{image} has only wheels, and Kubernetes runs images. Give it a uri, or use --image."
