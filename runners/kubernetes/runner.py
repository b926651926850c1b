"""Running cells on the user's Kubernetes cluster."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.lease import LeaseTerms
from dlmatrix.runners.cluster.names import job_name, new_lease_id
from dlmatrix.runners.cluster.runner import ClusterRunner
from dlmatrix.runners.config.command_line import Flags
from dlmatrix.runners.executor.runner import DoctorCheck
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.kubernetes.kubectl import Kubectl
from dlmatrix.runners.kubernetes.lease import KubernetesLease
from dlmatrix.runners.kubernetes.manifests import MANAGED_BY, job_manifest
from dlmatrix.runners.kubernetes.scheduler import Kubernetes
from dlmatrix.runners.support.errors import NoVerdict

# The least role: verbs by resource. The guide has it as a manifest.
RIGHTS = {
    "jobs.batch": ("create", "get", "list", "delete"),
    "pods": ("get", "list"),
    "pods/exec": ("create", "get"),
    "events": ("list",),
    "secrets": ("create",),
    "services": ("create",),
}


class KubernetesRunner(ClusterRunner):
    """Makes a Job of each attempt at a check."""

    name = "kubernetes"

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
        kubectl = Kubectl.configured(self._settings)
        yield DoctorCheck("rights", partial(_check_rights, kubectl))
        yield DoctorCheck("a Job", partial(self._try_a_job, kubectl))
        yield from self._image_checks(plan, every_cell)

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

    def _try_a_job(self, kubectl: Kubectl) -> str:
        name = job_name(self._context.command.run_id, new_lease_id(), 1)
        job = JobDescription(name, "doctor", Request(1, 1, 1), 60, image="example.invalid/image")
        manifest = json.dumps(job_manifest(job, self._context.command.run_id, self._settings))
        # Pod Security only warns of a Job, and then refuses its pods.
        kubectl.run("create", "--filename=-", "--dry-run=server", "--warnings-as-errors", stdin=manifest)
        return "the cluster would accept one"


def _no_image(image: Image) -> str:
    return f"{image} has only wheels, and Kubernetes runs images. Give it a uri, or use --image."


def _check_rights(kubectl: Kubectl) -> str:
    def lacks(verb: str, resource: str) -> bool:
        kind, _, part = resource.partition("/")
        try:
            kubectl.run("auth", "can-i", verb, kind, f"--subresource={part}")
        except NoVerdict:
            return True
        return False

    missing = [f"{verb} {resource}" for resource, verbs in RIGHTS.items() for verb in verbs if lacks(verb, resource)]
    if missing:
        raise NoVerdict(f"You may not {', '.join(missing)}. Ask for the role in dlmatrix's guide to Kubernetes.")
    return "you have all that a run needs"
