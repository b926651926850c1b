"""A fresh container for each job."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import Engine, StoredImage
from dlmatrix.runners.runtimes import cuda_demand, default_server, engine_errors
from dlmatrix.runners.runtimes.base import MODEL_FOLDER, Command, ScriptModeLayout
from dlmatrix.runners.runtimes.entrypoint import reports_on_entrypoint
from dlmatrix.runners.runtimes.image import SHARED, ImageRuntime
from dlmatrix.runners.runtimes.image_command import arguments_for, is_a_bare_interpreter
from dlmatrix.runners.runtimes.trial import TRIAL_SECONDS, Trial, run_trial
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict

RUN_LABEL = "dlmatrix.run-id"
WORKSPACE_LABEL = "dlmatrix.workspace"
_HOST_SCRIPT = Path(__file__).with_suffix(".sh").read_text(encoding="utf-8")
_HEALTH_SCRIPT = BUILT_IN_SCRIPTS / "any_framework/health.py"
_ENGINE_FAILED = 125
_NO_HEALTHCHECK = "--no-healthcheck"
_QUICK_HEALTHCHECK = "--health-interval=3s"
_KEPT_FOR_THE_HOST_MIB = 768
_STOP_SECONDS = 10  # as `docker stop` waits by default
_UNHANDLED_STOP_SECONDS = 1
_FIND_SIGTERM_HANDLERS = 'grep -q "^SigCgt:.*[4-7c-f]...$" /proc/[0-9]*/status; [ $? != 1 ] || echo none'
_LIST_ROOTS_PACKAGES = """IFS=:
for folder in /root/.local/lib/python3.*/site-packages $PYTHONPATH; do
    ls -d -- "$folder"/*.dist-info
done | head -n 500"""
_PRINT_SCRIPTS = """for name; do
    [ -f "$name" ] || name=$(command -v -- "$name")
    case $name in *.sh) ;; *) head -c 40 -- "$name" | grep -q '^#!.*sh\\b' || continue ;; esac
    head -c 65536 -- "$name"; printf '\\0'
done"""
# Runs its arguments, and then stays for as long as any process that they have left.
_OUTLIVE = '"$@"; while kill -0 -1 2>/dev/null; do sleep 1; done'
_ONE_STREAM = 'exec "$@" 2>&1'


class Container(ImageRuntime):
    """An image under a container engine."""

    files = "/dlmatrix"

    def __init__(
        self, workspace: Workspace, machine: Machine, engine: Engine, uri: str, image: StoredImage, run_id: str
    ) -> None:
        super().__init__(workspace, uri, image)
        self._machine = machine
        self._engine = engine
        self._labels = {"run_label": f"{RUN_LABEL}={run_id}", "workspace_label": f"{WORKSPACE_LABEL}={workspace.path}"}
        self._waivers: list[str] = []
        self._user_flags: list[str] = []  # for the user that the entrypoint changes to

    def prepare(
        self, processor: str, devices: Sequence[str], cancel: CancelToken, checks: Sequence[Check] = ()
    ) -> list[str]:
        place = Command("entrypoint.sh", processor=processor, devices=devices)
        waiver = self._meet_cuda_demand(place, cancel)

        def try_in(process: DetachedProcess, arguments: Sequence[str], wrapper: str) -> Trial:
            if arguments or wrapper or not any(map(reports_on_entrypoint, checks)):
                return self._try(process, self._flags(process, place), arguments, wrapper, cancel)
            return self._try_default(process, place, cancel)

        warnings = self._try_entrypoint(try_in, "on `docker run`", checks)
        if any(Path(check.script).resolve() == _HEALTH_SCRIPT for check in checks):
            self._roots_packages = self._list_roots_packages(cancel)
        return [waiver, *warnings] if waiver else warnings

    def _list_roots_packages(self, cancel: CancelToken) -> str:
        """The packages in root's home and on PYTHONPATH, where `health` may be unable to look as another user."""
        is_on_the_path = any(re.match(r"PATH=(.*:)?/root/|PYTHONPATH=", variable) for variable in self._image.variables)
        if self._image.contents.names_root or not is_on_the_path:
            return ""
        return self._look_as_root(_LIST_ROOTS_PACKAGES, [], cancel).strip()

    def _read_scripts(self, output: str, cancel: CancelToken) -> list[str]:
        """The image's command, and the shell scripts that it or the output's errors name."""
        words = [*self._image.entrypoint, *self._image.command]
        names = [*re.split(r"[\s;&|]+", " ".join(words)), *re.findall(r"(?m)^(\S+): (?:line )?\d+: ", output)]
        return [*words, *self._look_as_root(_PRINT_SCRIPTS, list(dict.fromkeys(names)), cancel).split("\0")]

    def _look_as_root(self, script: str, arguments: Sequence[str], cancel: CancelToken) -> str:
        flags = ["--rm", "--user=0", "--entrypoint=sh", "--network=none", *self._label_flags]
        line = self._engine.line("run", *flags, self._image.id, "-c", script, "sh", *arguments)
        return self._machine.host.run(line, cancel=cancel).output

    def _meet_cuda_demand(self, place: Command, cancel: CancelToken) -> str | None:
        """Waives a demand that the engine refuses and the driver can meet all the same, and gives a warning if so."""
        variables, host = self._image.variables, self._machine.host
        if not place.devices or not any(variable.startswith("NVIDIA_REQUIRE_CUDA=") for variable in variables):
            return None
        flags = ["--rm", "--entrypoint=sh", "--network=none", *self._label_flags, *self._device_flags(place)]
        reply = host.run(self._engine.line("run", *flags, self._image.id, "-c", ":"), cancel=cancel)
        if cuda_demand.REFUSAL not in reply.errors:
            return None
        warning = cuda_demand.waiver_warning(
            self.name, variables, host.name, host.run("nvidia-smi", b"", cancel).output
        )
        if warning:
            self._waivers = [cuda_demand.WAIVER]
        return warning

    def _try(
        self,
        process: DetachedProcess,
        flags: Sequence[str],
        arguments: Sequence[str],
        wrapper: str,
        cancel: CancelToken,
        seconds: int = TRIAL_SECONDS,
    ) -> Trial:
        """Runs the image as `docker run FLAGS IMAGE ARGUMENTS` does."""
        if wrapper:
            words = [*self._image.entrypoint, *self._image.command]
            flags, arguments = ["--entrypoint=sh", *flags], ["-c", wrapper, "sh", *words]
        line = self._engine.line("run", f"--name={process.name}", *flags, self._image.id, *arguments)
        trial = run_trial(process, Scripts(f"exec {line}", self._end(process)), cancel, seconds)
        if trial.ending.code == _ENGINE_FAILED:
            raise NoVerdict(self.why_not_started(trial.output))
        if trial.hides_a_failure and not trial.ending.started:
            return replace(trial, scripts=self._read_scripts(trial.output, cancel))
        return trial

    def _try_default(self, process: DetachedProcess, place: Command, cancel: CancelToken) -> Trial:
        """Runs the image with no arguments, and holds it to its EXPOSE and its HEALTHCHECK."""
        image = self._image
        trial, state = self._watch(process, image, place, cancel)
        if trial.may_be_garbled:
            trial, state = self._watch(DetachedProcess(self.workspace), image, place, cancel, wrapper=_ONE_STREAM)
        trial = default_server.with_state(trial, image, state)
        if default_server.may_have_left_a_server(image, trial) and not is_a_bare_interpreter(image):
            unprobed = image._replace(healthcheck=None)
            _, afterwards = self._watch(DetachedProcess(self.workspace), unprobed, place, cancel, wrapper=_OUTLIVE)
            return default_server.with_survivors(trial, image, afterwards)
        return trial

    def _watch(
        self, process: DetachedProcess, image: StoredImage, place: Command, cancel: CancelToken, wrapper: str = ""
    ) -> tuple[Trial, default_server.State]:
        """Runs the default command, as the arguments of a shell's script if there is a `wrapper`."""
        flags = self._flags(process, place)
        if image.healthcheck:
            flags = [_QUICK_HEALTHCHECK if flag == _NO_HEALTHCHECK else flag for flag in flags]

        def inspect() -> default_server.State:
            script = self._host_script("inspect_running", container=process.name)
            return default_server.State.parse(self._machine.host.run(script, cancel=cancel).output)

        return default_server.watch(
            image, partial(self._try, process, flags, [], wrapper, cancel), inspect, process.stop
        )

    def _learn_from(self, trial: DetachedProcess) -> None:
        super()._learn_from(trial)
        user, *groups = self._read(trial, "user").split() or ["0"]
        if user != "0":
            self.configured = replace(self._image.contents, is_root=False)
        if groups:
            group, *further_groups = groups
            self._user_flags = [f"--user={user}:{group}", *(f"--group-add={other}" for other in further_groups)]

    def stop_server(self, server: DetachedProcess, cancel: CancelToken) -> bool:
        host, engine = self._machine.host, self._engine
        handlers = host.run(engine.line("exec", server.name, "sh", "-c", _FIND_SIGTERM_HANDLERS), cancel=cancel)
        if handlers.code:
            return False
        # With no handler, the signal ends a server at once or never, so there is no need to wait as long.
        is_unhandled = handlers.output.strip() == "none" and self._image.stop_signal in (None, "SIGTERM")
        seconds = _UNHANDLED_STOP_SECONDS if is_unhandled else _STOP_SECONDS
        return not host.run(engine.line("stop", "-t", str(seconds), server.name), cancel=cancel).code

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        if command.healthcheck_of:
            # The server's container does not see this process's folder.
            start = self._engine.line("exec", "--interactive", command.healthcheck_of, "sh")
            script = shlex.quote(f"{process.shared}/inside.sh")
            return Scripts(f"exec {start} <{script}", inside=self._script_for(SHARED, command))
        start = "exec " + self._engine.line("run", f"--name={process.name}", *self._arguments(process, command))
        files = {}
        if layout := command.layout:
            names = shlex.quote(self._names_file(layout))
            start = f"echo 127.0.0.1 localhost >>{names} && chmod 666 {names} && {start}"
            files = {f"ml/{name}": data for name, data in layout.files.items()}
            command = replace(command, arguments=[*command.arguments, *self._image.entrypoint])
        return Scripts(start, self._end(process), self._script_for(SHARED, command), files)

    @property
    def save_line(self) -> str:
        """The command that prints the image, with all of its layers."""
        return self._engine.line("save", self._image.id)

    def why_not_started(self, output: str) -> str:
        return engine_errors.explained(output, self.name, self._machine, self.workspace)

    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        flags = ["--detach", f"--name={process.name}"] if command.is_server else []
        return self._engine.line("run", "--rm", *flags, *self._arguments(process, command))

    def close(self, keep_files: bool) -> None:
        with suppress(HostLost):
            self._machine.host.run(self._host_script("remove_containers"))
            if not keep_files and not self.workspace.remove():
                self._machine.host.run(self._host_script(shlex.join(["remove_files", self.workspace.path])))
                self.workspace.remove()

    def _arguments(self, process: DetachedProcess, command: Command) -> list[str]:
        """All that follows `docker run`. The image goes by its id, in case its tag moves during the run."""
        flags, script = self._flags(process, command), f"{SHARED}/inside.sh"
        if command.is_server:
            return ["--entrypoint=sh", *flags, self._image.id, script]
        if self._is_wrapped(command):
            flags += [f"--env={name}={value}" for name, value in command.for_entrypoint.items()]
            # With no --init, as some entrypoints have to be the first process.
            return [*flags, self._image.id, *arguments_for(self._image.entrypoint, ["sh", script])]
        if self._borrows_from_entrypoint(command):
            flags += self._user_flags
        return ["--init", "--entrypoint=sh", *flags, self._image.id, script]

    def _flags(self, process: DetachedProcess, command: Command) -> list[str]:
        memory_mib = int(self._machine.hardware.memory_gib * 1024)
        flags = [
            *(_NO_HEALTHCHECK, "--security-opt=label=disable", *self._label_flags),
            "--log-driver=none",  # we have the output already, and the engine's own copy is slow to write
            f"--shm-size={max(2048, memory_mib // 4)}m",
            *self._device_flags(command),
            f"--volume={self.workspace.files}:{self.files}:{'rw' if command.writes_files else 'ro'}",
            f"--volume={process.shared}:{SHARED}",
        ]
        if self._machine.dedicated:
            # A limit lets the engine name the cause, and keeps the host's sshd alive to tell us.
            limit_mib = memory_mib - _KEPT_FOR_THE_HOST_MIB
            flags += [f"--memory={limit_mib}m", f"--memory-swap={limit_mib}m"]
        if command.cores:
            flags.append(f"--cpuset-cpus={','.join(map(str, command.cores))}")
        if command.interactive:
            flags.append("--interactive")
        if command.terminal:
            flags.append("--tty")
        if command.host_network:
            flags.append("--network=host")
        if command.network_of:
            flags.append(f"--network=container:{command.network_of}")
        if command.model:
            flags.append(f"--volume={command.model}:{MODEL_FOLDER}")
        if command.efa_devices:
            # libfabric pins the memory that it hands to the adapter.
            flags += ["--ulimit=memlock=-1:-1", *(f"--device={device}" for device in command.efa_devices)]
        if command.layout:
            flags += self._layout_flags(process, command.layout)
        return flags

    @property
    def _label_flags(self) -> list[str]:
        return [f"--label={label}" for label in self._labels.values()]

    def _device_flags(self, command: Command) -> list[str]:
        return [*PROCESSORS[command.processor].container_flags(self._engine.program, command.devices), *self._waivers]

    def _layout_flags(self, process: DetachedProcess, layout: ScriptModeLayout) -> list[str]:
        volumes = [f"--volume={process.shared}/ml:/opt/ml", f"--volume={self._names_file(layout)}:/etc/hosts"]
        return ["--network=bridge", f"--hostname={layout.host}", *volumes]

    def _names_file(self, layout: ScriptModeLayout) -> str:
        """One /etc/hosts for all of a job's containers, each of which adds its own name."""
        return f"{self.workspace.path}/jobs/{layout.job}.hosts"

    def _end(self, process: DetachedProcess) -> str:
        return self._host_script('end "$1"', container=process.name)

    def _host_script(self, call: str, container: str = "") -> str:
        """`container.sh`, between its variables and a call of one of its functions."""
        variables = {"engine": self._engine.line(), "image": self._image.id, "container": container, **self._labels}
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return "\n".join([*settings, _HOST_SCRIPT, call, ""])
