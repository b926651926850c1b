"""An image's pods: the first, which also tries its entrypoint, and then those of each check."""

from __future__ import annotations

import io
import math
import posixpath
import shlex
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image_uri import platform_of, without_tag
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.cluster.job import JobDescription, JobState
from dlmatrix.runners.cluster.lease import ClusterLease, JobInputs, LeaseTerms, OpenNode
from dlmatrix.runners.cluster.node import READY_SECONDS, NodeWorkspace, NotReady, ReadyNode
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.cluster.queue import NotStarted
from dlmatrix.runners.hosts.base import Disconnected, explain
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.hosts.workspace import Files
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.kubernetes import pod_security
from dlmatrix.runners.kubernetes.manifests import DRIVER_LIBRARIES, MAIN_SCRIPT
from dlmatrix.runners.kubernetes.pod import Pod
from dlmatrix.runners.kubernetes.pod_secrets import secrets_in_pod
from dlmatrix.runners.kubernetes.scheduler import Kubernetes
from dlmatrix.runners.kubernetes.tools import provide_tools
from dlmatrix.runners.runtimes import cuda_demand
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.runtimes.entrypoint import (
    NO_ENTRYPOINT,
    Entrypoint,
    judge_default_command,
    judge_entrypoint,
    name_of,
    needs_default_trial,
    none_starts_through_it,
    reports_on_entrypoint,
)
from dlmatrix.runners.runtimes.image_command import arguments_for
from dlmatrix.runners.runtimes.trial import TRIAL_SECONDS, Trial
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict

_NAME_SECONDS = 90  # a resolver may remember for half a minute that a name did not exist
_WAIVER = {"NVIDIA_DISABLE_REQUIRE": "true"}


class KubernetesLease(ClusterLease):
    """Runs one image, by the digest that it had when the lease began."""

    def __init__(self, terms: LeaseTerms, uri: str, resolver: ImageResolver) -> None:
        super().__init__(terms)
        assert isinstance(terms.queue.scheduler, Kubernetes)
        self._kubernetes = terms.queue.scheduler
        self._uri = uri
        self._digest = resolver.published_digest(uri) or ""
        described = resolver.described(self._pinned_uri)
        self._is_described = described is not None
        self._image = described or StoredImage(uri, self._digest)
        self._arch = "arm64" if self._image.arch == "arm64" else terms.allocation.image.arch
        self._entrypoint = NO_ENTRYPOINT
        self._scratch = tempfile.TemporaryDirectory(prefix="dlmatrix-installed-")
        self._archives: dict[str, Path] = {}  # by the folder that each holds
        self._user: tuple[int, int] | None = None  # the numbers of the image's USER, where a name will not do
        self._waived_cuda: str | None = None  # the version that the image demands, once a node has refused it

    @contextmanager
    def first_node(self, files: Files, cancel: CancelToken) -> Iterator[OpenNode]:
        with ExitStack() as stack:
            with self._log.phase("pull", f"waiting for a pod of {self._uri}"):
                node = self._try_how_it_starts(stack, cancel)
            if not self._digest:
                raise NoVerdict(
                    f"Neither the registry nor {node.host.name} says what digest {self._uri} has, so its checks could "
                    "run on different contents. Push it to a registry, or name it as IMAGE@sha256:DIGEST."
                )
            self._arch = node.machine.hardware.arch
            self._log.hide(secrets_in_pod(self._settings.pod_template, node.host, cancel))
            for warning in self._differences_from_docker(node, cancel):
                self._log.warn(warning)
            workspace = self._fill(node, files, (), cancel)
            image = self._image._replace(digest=self._digest, arch=self._arch)
            if platform_of(self._image.arch) != platform_of(self._arch):  # the registry described another platform's
                image = image._replace(contents=ImageContents())
            yield OpenNode(node, Pod(workspace, self._uri, image, self._entrypoint))

    def keep_installed(self, first: OpenNode, folders: Collection[str], cancel: CancelToken) -> None:
        for number, folder in enumerate(folders):
            self._archives[folder] = Path(self._scratch.name, f"{number}.tar")
            script = f"cd {Pod.files} && exec tar -cf - {shlex.quote(posixpath.relpath(folder, Pod.files))}"
            _download(first.node.host, script, self._archives[folder], cancel)

    @contextmanager
    def nodes_for(
        self, job: Job, runtime: Runtime, inputs: JobInputs, cancel: CancelToken
    ) -> Iterator[Sequence[OpenNode]]:
        assert isinstance(runtime, Pod)
        if job.check.server and not self._is_described:
            raise NoVerdict(
                f"Its server is the entrypoint of {self._uri}, which this machine could not read from the registry. "
                "Log in to that registry here, with `docker login`."
            )
        if self._entrypoint.is_broken and reports_on_entrypoint(job.check) and self._is_confined:
            raise NoVerdict(
                f"{self._entrypoint.note} The pod lacked the image's own user or its privileges, which may be the "
                "cause. Run this check in a namespace that allows them, or under Docker."
            )
        if job.check.runs_alone:
            self._log.warn(f"{job.check.name} had its node free of other checks, but not of other people's pods.")
        is_wrapped = self._entrypoint.wraps_checks and not (job.check.server or job.check.reads_layers)
        description = self._with_image(self._describe_check(job), self._main_arguments if is_wrapped else None)
        description = replace(description, variables=job.check.variables if is_wrapped else {}, secrets=inputs.secrets)
        installed_bytes = sum(self._archives[folder].stat().st_size for folder in inputs.installed)
        description = replace(description, scratch_gib=description.scratch_gib + math.ceil(installed_bytes / 2**30))

        def prepare(host: NodeHost) -> OpenNode:
            node = self._ready(host, description, cancel)
            workspace = self._fill(node, inputs.files, inputs.installed, cancel)
            if len(hosts) > 1:
                _wait_for_names(host, [peer.node.address for peer in hosts], cancel)
            return OpenNode(node, runtime.for_check(workspace, inputs.secrets, is_under_entrypoint=is_wrapped))

        with ExitStack() as stack:
            with self._turn(description, cancel):
                hosts = stack.enter_context(self._running(description, cancel))
            with ThreadPoolExecutor(len(hosts)) as pool:
                nodes = list(pool.map(prepare, hosts))
            yield nodes

    def close(self) -> None:
        self._scratch.cleanup()

    @contextmanager
    def _running(self, job: JobDescription, cancel: CancelToken) -> Iterator[list[NodeHost]]:
        """Submits the job anew where the cluster has refused it for something that it can do without."""
        with ExitStack() as stack:
            while True:
                attempt = self._adapted(job, cancel)
                try:
                    hosts = stack.enter_context(super()._running(attempt, cancel))
                    break
                except NotStarted as refusal:
                    if refusal.state.must_be_restricted and not attempt.is_restricted:
                        self._kubernetes.is_restricted = True
                    elif refusal.state.unmet_cuda and not _WAIVER.items() <= attempt.variables.items():
                        self._waived_cuda = refusal.state.unmet_cuda
                    else:
                        raise
                job = replace(job, name=self._new_name())
            yield hosts

    def _adapted(self, job: JobDescription, cancel: CancelToken) -> JobDescription:
        """The job, with what earlier refusals have taught."""
        if self._waived_cuda:
            job = replace(job, variables={**job.variables, **_WAIVER})
        if not self._kubernetes.is_restricted:
            return job
        return replace(job, is_restricted=True, user=job.user or self._own_user(cancel))

    def _own_user(self, cancel: CancelToken) -> tuple[int, int] | None:
        """Raises NoVerdict for root. The number behind a name is looked up in a pod of its own, once."""
        user = self._image.contents.user
        if user is None or self._settings.pod_template.user is not None:
            return None
        pod_security.require_other_than_root(self._uri, user)
        if pod_security.is_named(user) and not self._user:
            job = replace(self._with_image(self._describe_first(), None), user=pod_security.NOBODY)
            with self._running(job, cancel) as [host]:
                self._user = pod_security.numbers_of(self._uri, user, host, cancel)
        return self._user

    def _ready(
        self, host: NodeHost, job: JobDescription, cancel: CancelToken, seconds: int = READY_SECONDS
    ) -> ReadyNode:
        node = super()._ready(host, job, cancel, seconds)
        if self._waived_cuda and job.request.chips:  # asked of every node, as their drivers may differ
            demand = [f"NVIDIA_REQUIRE_CUDA=cuda>={self._waived_cuda}"]
            banner = host.run("nvidia-smi", cancel=cancel).output
            waived = f"A node refused the CUDA that {self._uri} demands, so its pods had NVIDIA_DISABLE_REQUIRE=true."
            self._log.warn(cuda_demand.waiver_warning(self._uri, demand, host.name, banner) or waived)
        return node

    @property
    def _is_confined(self) -> bool:
        return self._kubernetes.is_restricted or self._settings.pod_template.user is not None

    def _differences_from_docker(self, first: ReadyNode, cancel: CancelToken) -> Iterator[str]:
        if self._kubernetes.is_restricted:
            yield pod_security.WARNING
        user = self._settings.pod_template.user
        if user is not None and str(user) != (self._image.contents.user or "0").partition(":")[0]:
            yield f"The image ran as user {user}, from --pod-template. As its own user it may go otherwise."
        paths = [variable for variable in self._image.variables if variable.startswith("LD_LIBRARY_PATH=")]
        if not (first.machine.devices and self._is_described) or DRIVER_LIBRARIES in "".join(paths):
            return
        if not first.host.run(f"test -e {DRIVER_LIBRARIES}/libcuda.so.1", cancel=cancel).code:
            yield (
                f"This cluster mounts the driver in {DRIVER_LIBRARIES}, which {self._uri} does not have on its "
                "LD_LIBRARY_PATH. Checks ran with it added. Your own pods need that too."
            )

    @property
    def _pinned_uri(self) -> str:
        return f"{without_tag(self._uri)}@{self._digest}" if self._digest else self._uri

    @property
    def _main_arguments(self) -> list[str]:
        """What makes the image's entrypoint start our main process. One word suits a shell and a wrapper alike."""
        if self._image.entrypoint:
            return arguments_for(self._image.entrypoint, ["sh", MAIN_SCRIPT])
        return [MAIN_SCRIPT]

    def _with_image(self, job: JobDescription, arguments: Sequence[str] | None) -> JobDescription:
        return replace(job, image=self._pinned_uri, arguments=arguments, request=replace(job.request, arch=self._arch))

    def _try_how_it_starts(self, stack: ExitStack, cancel: CancelToken) -> ReadyNode:
        """Tries the image's default command and its entrypoint, and gives the pod in which to look inside it."""
        checks = [job.check for job in self._terms.allocation.jobs]
        # This comes first, as a quota may leave no room for a second pod beside the one that stays.
        default = self._try_alone([], cancel) if needs_default_trial(self._image, NO_ENTRYPOINT, checks) else None

        def try_with(arguments: Sequence[str]) -> Trial:
            return default if default and not arguments else self._try_alone(arguments, cancel)

        node = self._start_first(stack, checks, try_with, cancel)
        if needs_default_trial(self._image, self._entrypoint, checks):
            self._entrypoint = judge_default_command(self._image, self._entrypoint, try_with([]), "in a pod")
        return node

    def _start_first(
        self, stack: ExitStack, checks: Sequence[Check], try_with: Callable[[Sequence[str]], Trial], cancel: CancelToken
    ) -> ReadyNode:
        """Starts a pod through the entrypoint if that runs a command, and learns what it does if not."""
        if self._image.entrypoint or not self._is_described:
            outcome = self._try(self._main_arguments, stack, cancel)
            if isinstance(outcome, ReadyNode):
                note = f"{name_of(self._image)} runs a command."
                self._entrypoint = Entrypoint(note, runs_commands=True, wraps_checks=True)
                return outcome
            if not none_starts_through_it(checks):
                self._entrypoint = judge_entrypoint(self._image, outcome, try_with, "in a pod")
        job = self._with_image(self._describe_first(), None)
        [host] = stack.enter_context(self._running(job, cancel))
        self._digest = self._digest or host.node.digest
        return self._ready(host, job, cancel)

    def _try(self, arguments: Sequence[str], keep: ExitStack, cancel: CancelToken) -> ReadyNode | Trial:
        """Gives the entrypoint these arguments. If our main process comes of it, the pod stays until `keep` closes."""
        job = self._with_image(self._describe_first(), arguments)
        with ExitStack() as stack:
            try:
                [host] = stack.enter_context(self._running(job, cancel))
                self._digest = self._digest or host.node.digest
                node = self._ready(host, job, cancel, TRIAL_SECONDS)
            except NotReady:
                ending = Exit(0, "timeout", started=False, has_files=False, disk_full=False)
                return Trial(ending, self._kubernetes.output_of(host.node))
            except NotStarted as ended:
                return _ended_trial(ended.state, ended)
            except HostLost as loss:
                return _ended_trial(host.end, loss)
            keep.push(stack.pop_all())
            return node

    def _try_alone(self, arguments: Sequence[str], cancel: CancelToken) -> Trial:
        with ExitStack() as stack:
            trial = self._try(arguments, stack, cancel)
        assert isinstance(trial, Trial)  # these arguments do not name our main process
        return trial

    def _fill(self, node: ReadyNode, files: Files, installed: Collection[str], cancel: CancelToken) -> NodeWorkspace:
        provide_tools(node.host, self._uri, cancel)
        workspace = NodeWorkspace(node)
        workspace.create(files, cancel)
        for folder in installed:
            with self._archives[folder].open("rb") as archive:
                node.host.check_output("unpack the packages", f"tar -xpf - -C {workspace.files}", archive, cancel)
        return workspace

    @contextmanager
    def _turn(self, job: JobDescription, cancel: CancelToken) -> Iterator[None]:
        """Lets one job of several nodes wait at a time."""
        scheduler = self._kubernetes
        with ExitStack() as stack:
            if job.request.nodes > 1:
                while not scheduler.turn_for_several_nodes.acquire(timeout=0.5):
                    cancel.check()
                stack.callback(scheduler.turn_for_several_nodes.release)
            yield


def _ended_trial(state: JobState | None, problem: NoVerdict) -> Trial:
    """How the entrypoint ended, unless it was the cluster that ended it."""
    if state is None or state.code is None:
        raise problem
    return Trial(Exit(state.code, "exited", started=False, has_files=False, disk_full=False), state.output)


def _download(host: NodeHost, script: str, path: Path, cancel: CancelToken) -> None:
    # The host raises HostLost once the connection has dropped several times in a row.
    while True:
        errors = bytearray()
        with path.open("wb") as file, suppress(Disconnected):
            if host.stream(script, io.BytesIO(), file.write, errors.extend, cancel):
                raise NoVerdict(f"Could not fetch what was installed: {explain(errors.decode(errors='replace'))}")
            return


def _wait_for_names(host: NodeHost, names: Sequence[str], cancel: CancelToken) -> None:
    script = f"""
        command -v getent >/dev/null || exit 0
        end=$(($(date +%s) + {_NAME_SECONDS}))
        for name in {shlex.join(names)}; do
            until getent hosts "$name"; do
                [ "$(date +%s)" -lt $end ] || exit 1
                echo >&2  # so that the stream is not closed as idle
                sleep 1
            done
        done
    """
    if host.run(script, cancel=cancel).code:
        raise NoVerdict(
            f"The job's pods did not find each other by name within {_NAME_SECONDS} s. "
            "Check the cluster's DNS, and that no network policy keeps pods from it."
        )
