"""An image's or a set of wheels' jobs on Slurm. All that they share is in one folder, which every node sees."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.lease import ClusterLease, JobInputs, LeaseTerms, OpenNode
from dlmatrix.runners.cluster.node import NodeWorkspace
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Files, Workspace
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.runtimes.wheels import built_wheels
from dlmatrix.runners.slurm.apptainer import Apptainer
from dlmatrix.runners.slurm.scheduler import Slurm
from dlmatrix.runners.slurm.sif import Conversion, converted
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict


def required_digest(resolver: ImageResolver, uri: str) -> str:
    if not (digest := resolver.published_digest(uri)):
        raise NoVerdict(
            f"This machine could not ask the registry what {uri} is, so no result could name what was tested. "
            "Check the name, log in with `docker login`, or name the image as IMAGE@sha256:DIGEST."
        )
    return digest


def alone_if_served(description: JobDescription, job: Job) -> JobDescription:
    """A server's port is its node's own, where a neighbour's server could answer in its place."""
    if job.check.server:
        return replace(description, request=replace(description.request, exclusive=True))
    return description


class SlurmLease(ClusterLease):
    """Converts the image, or installs the wheels, on the login node: compute nodes often reach no network."""

    def __init__(self, terms: LeaseTerms, uri: str | None, resolver: ImageResolver, uv_settings: UvSettings) -> None:
        """With no `uri`, the cell's wheels are run."""
        super().__init__(terms)
        assert isinstance(terms.queue.scheduler, Slurm)
        self._slurm = terms.queue.scheduler
        self._uri = uri
        self._uv_settings = uv_settings
        self._resolver = resolver
        self._shared = Workspace(self._slurm.gateway, self._slurm.runs_folder, terms.id)
        self._arch = ""  # that the runtime is built for

    @contextmanager
    def first_node(self, files: Files, cancel: CancelToken) -> Iterator[OpenNode]:
        job = self._describe_first()
        self._slurm.options_for(job)  # which may refuse a model, better before a conversion than after
        self._shared.label(self._terms.run_id, cancel)
        self._shared.create(files, cancel)
        runtime = self._build(Machine.discover(self._slurm.gateway, cancel), cancel)
        with self._running(job, cancel) as [host]:
            yield self._open(host, job, runtime, cancel)

    def keep_installed(self, first: OpenNode, folders: Collection[str], cancel: CancelToken) -> None:
        """They are in the shared folder already."""

    @contextmanager
    def nodes_for(
        self, job: Job, runtime: Runtime, inputs: JobInputs, cancel: CancelToken
    ) -> Iterator[Sequence[OpenNode]]:
        description = alone_if_served(self._describe_check(job), job)
        with self._running(description, cancel) as hosts:
            yield [self._open(host, description, runtime, cancel) for host in hosts]

    def close(self) -> None:
        if not self._shared.remove():
            raise NoVerdict(f"{self._shared.path} on {self._shared.host.name} could not be removed.")

    def _build(self, login: Machine, cancel: CancelToken) -> Runtime:
        image, uri = self._terms.allocation.image, self._uri
        self._arch = login.hardware.arch
        if uri is None:
            return built_wheels(image, self._uv_settings, self._log, login, self._shared, cancel, runs_there=False)
        digest = required_digest(self._resolver, uri)
        # x86_64 is also what an image that says nothing is taken for, so only arm64 is insisted on.
        foreign_arch = image.arch if image.arch == "arm64" != self._arch else None
        self._arch = foreign_arch or self._arch
        wanted = Conversion(uri, digest, foreign_arch, self._resolver.login(uri))
        path = f"{self._slurm.cache}/images/{digest.replace(':', '-')}-{self._arch}.sif"
        with self._log.phase("pull", f"converting {uri} for Apptainer (cached after the first time)"):
            return Apptainer(self._shared, uri, converted(wanted, path, self._shared, cancel)._replace(arch=self._arch))

    def _open(self, host: NodeHost, job: JobDescription, runtime: Runtime, cancel: CancelToken) -> OpenNode:
        node = self._ready(host, job, cancel)
        if (arch := node.machine.hardware.arch) != self._arch:
            raise NoVerdict(f"{host.name} is {arch}, and {runtime.name} is for {self._arch}. Choose a --partition.")
        return OpenNode(node, runtime.moved_to(NodeWorkspace(node, self._shared.files)))
