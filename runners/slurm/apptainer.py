"""A fresh Apptainer container for each command, with as little of the host in it as can be."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from matrix.model.processor import PROCESSORS
from runners.hosts.base import explain
from runners.hosts.detached import DetachedProcess, Scripts
from runners.runtimes.base import MODEL_FOLDER, Command
from runners.runtimes.entrypoint import Trial, arguments_for, run_trial
from runners.runtimes.image import SHARED, ImageRuntime
from runners.support.cancellation import CancelToken
from runners.support.errors import NoVerdict

_HOME = "/dlmatrix-home"
_APPTAINER_FAILED = (127, 255)
_START_SECONDS, _ANSWER_SECONDS = 120, 20
_AS_THE_USER = (
    "Under Apptainer the image ran as you, with an empty home folder and little room to write outside that and /tmp. "
    "What depends on its own user may go otherwise under Docker."
)


class Apptainer(ImageRuntime):
    """An image whose id is the path of its SIF file."""

    files = "/dlmatrix"

    def prepare(
        self, processor: str, devices: Sequence[str], cancel: CancelToken, only_serves: bool = False
    ) -> list[str]:
        self._check_file_system(cancel)
        place = Command("entrypoint.sh", processor=processor, devices=devices)

        def try_in(process: DetachedProcess, arguments: Sequence[str]) -> Trial:
            words = [*self._image.entrypoint, *(arguments or self._image.command)]
            trial = run_trial(process, Scripts(self._start(process, place, words, is_first=True)), cancel)
            if trial.ending.code in _APPTAINER_FAILED and "container creation failed" in trial.output:
                raise NoVerdict(self.why_not_started(trial.output))
            return trial

        return [_AS_THE_USER, *self._try_entrypoint(try_in, "under Apptainer, where it is not root", only_serves)]

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        # Apptainer shows a container every device of its host.
        devices = PROCESSORS[command.processor].device_variables(command.devices)
        inside = self._script_for(SHARED, replace(command, variables={**devices, **command.variables}))
        return Scripts(self.reproduction(process, command), inside=inside)

    def why_not_started(self, output: str) -> str:
        host = self.workspace.host.name
        if "apptainer: not found" in output or "apptainer: command not found" in output:
            return f"There is no apptainer on {host}. Choose nodes that have it, with --partition."
        return f"Apptainer did not start {self.name} on {host}: {explain(output)}"

    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        words, entrypoint = ["sh", f"{SHARED}/inside.sh"], self._image.entrypoint
        if is_wrapped := self._is_wrapped(command) and not command.is_server:
            words = [*entrypoint, *arguments_for(entrypoint, words)]
        return self._start(process, command, words, is_first=is_wrapped or command.is_server)

    def _check_file_system(self, cancel: CancelToken) -> None:
        """Some builds of libfuse never answer when asked for a file's birth time, which Rust's programs always ask."""
        process = DetachedProcess(self.workspace)
        words = ["sh", "-c", f": >{SHARED}/started; stat -c %W /"]
        scripts = Scripts(self._start(process, Command("stat"), words, is_first=False))
        ending = process.run(scripts, bytearray().extend, cancel, setup=_START_SECONDS, timeout=_ANSWER_SECONDS)
        if ending.started and ending.why == "timeout":
            raise NoVerdict(
                f"Under Apptainer on {self.workspace.host.name}, `stat /` did not return within {_ANSWER_SECONDS} s, "
                "so checks would hang through no fault of the image. conda-forge's libfuse3 3.18 does this: if "
                "Apptainer came from there, install fuse-overlayfs=1.15 with it, which takes an older one."
            )

    def _start(self, process: DetachedProcess, command: Command, words: Sequence[str], *, is_first: bool) -> str:
        """A script that runs these words in a new container. Some entrypoints have to be its first process."""
        home, temp = f"{process.folder}/home", f"{process.folder}/tmp"
        binds = [
            f"{self.workspace.files}:{self.files}:{'rw' if command.writes_files else 'ro'}",
            *(f"{process.shared}:{SHARED}", f"{temp}:/tmp"),
            *([f"{command.model}:{MODEL_FOLDER}"] if command.model else []),
        ]
        flags = [
            *("--cleanenv", "--no-eval", "--pid", "--writable-tmpfs", "--no-mount=cwd,tmp"),
            *(f"--home={home}:{_HOME}", f"--pwd={self._image.working_folder}", *(f"--bind={bind}" for bind in binds)),
            *(["--no-init"] if is_first else []),
            *(["--nv"] if command.processor == "gpu" and command.devices else []),
        ]
        run = shlex.join(["apptainer", "--silent", "exec", *flags, self._image.id, *words])
        # The user's own APPTAINERENV_ variables would get past --cleanenv.
        forget = "unset dlmatrix_none $(env | grep -Eo '^(APPTAINER|SINGULARITY)ENV_[A-Za-z0-9_]*')"
        return f"{forget}; {shlex.join(['mkdir', '-p', home, temp])} && exec {run}"
