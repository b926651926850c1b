"""A fresh Apptainer container for each command, with as little of the host in it as can be."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.cluster.node import WORKER_COUNTS
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.runtimes.base import MODEL_FOLDER, Command, variable_lines
from dlmatrix.runners.runtimes.image import SHARED, ImageRuntime
from dlmatrix.runners.runtimes.image_command import arguments_for
from dlmatrix.runners.runtimes.trial import Trial, run_trial
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_HOME = "/dlmatrix-home"
_JOB_TEMP = "/dlmatrix-tmp"
_HAS_TEMP_FILES = "dlmatrix-found-temp-files"
_VARIABLES = "variables.sh"
_APPTAINERS_VARIABLES = "/.singularity.d/env/10-docker2singularity.sh"
_DRIVER_FOLDER = "/.singularity.d/libs"  # where --nv puts the driver's libraries
_LINKER_CACHE = "ld.so.cache"
_SHELLS_ARGUMENTS = '"$@"'
_APPTAINER_FAILED = (127, 255)
_START_SECONDS, _ANSWER_SECONDS = 120, 20
_AS_THE_USER = (
    "Under Apptainer the image ran as you, with an empty home folder and little room to write outside that and /tmp. "
    "What depends on its own user may go otherwise under Docker."
)


class Apptainer(ImageRuntime):
    """An image whose id is the path of its SIF file."""

    files = "/dlmatrix"
    _has_temp_files = False  # in the image's own /tmp

    def prepare(
        self, processor: str, devices: Sequence[str], cancel: CancelToken, checks: Sequence[Check] = ()
    ) -> list[str]:
        self._look_at_file_system(cancel)
        place = Command("entrypoint.sh", processor=processor, devices=devices)

        def try_in(process: DetachedProcess, arguments: Sequence[str], wrapper: str) -> Trial:
            words = [*self._image.entrypoint, *(arguments or self._image.command)]
            if wrapper:
                words = ["sh", "-c", wrapper, "sh", *words]
            scripts = Scripts(self._start(process, place, words, is_first=True), files=self._files_for({}))
            trial = run_trial(process, scripts, cancel)
            if trial.ending.code in _APPTAINER_FAILED and "container creation failed" in trial.output:
                raise NoVerdict(self.why_not_started(trial.output))
            return trial

        return [_AS_THE_USER, *self._try_entrypoint(try_in, "under Apptainer, where it is not root", checks)]

    @property
    def healthcheck(self) -> None:
        """No command can join a container that Apptainer has started, to see its files and processes."""

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        # Apptainer shows a container every device of its host.
        devices = PROCESSORS[command.processor].device_variables(command.devices)
        # No other folder of the image has room for more than a few megabytes.
        variables = {"TMPDIR": "/tmp", **devices, **command.variables}
        inside = self._script_for(SHARED, replace(command, variables=variables))
        if _has_gpus(command):  # Triton 2.0 leaves it to the compiler to find libcuda
            inside = f'export LIBRARY_PATH="${{LIBRARY_PATH:+$LIBRARY_PATH:}}{_DRIVER_FOLDER}"\n{inside}'
        files = self._files_for(command.for_entrypoint if self._is_wrapped(command) else {})
        return Scripts(self.reproduction(process, command), inside=inside, files=files)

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

    def _look_at_file_system(self, cancel: CancelToken) -> None:
        process, output = DetachedProcess(self.workspace), bytearray()
        # Some builds of libfuse never answer when asked for a file's birth time, which Rust's programs always ask.
        script = f': >{SHARED}/started; stat -c %W /; [ -z "$(ls -A /tmp)" ] || echo {_HAS_TEMP_FILES}'
        start = f"{_make_folders(process)} && exec {self._beside_temp(process, script)}"
        scripts = Scripts(start, files=self._files_for({}))
        ending = process.run(scripts, output.extend, cancel, setup=_START_SECONDS, timeout=_ANSWER_SECONDS)
        if ending.started and ending.why == "timeout":
            raise NoVerdict(
                f"Under Apptainer on {self.workspace.host.name}, `stat /` did not return within {_ANSWER_SECONDS} s, "
                "so checks would hang through no fault of the image. conda-forge's libfuse3 3.18 does this: if "
                "Apptainer came from there, install fuse-overlayfs=1.15 with it, which takes an older one."
            )
        self._has_temp_files = _HAS_TEMP_FILES.encode() in output

    def _files_for(self, variables: Mapping[str, str]) -> dict[str, bytes]:
        """A script of the image's variables, and then these. Apptainer's own would expand each `$` and backtick."""
        lines = variable_lines({**self._image_variables, **variables})
        return {_VARIABLES: os.fsencode("\n".join([*lines, ""]))}

    @property
    def _image_variables(self) -> dict[str, str]:
        """Those that a shell can set."""
        pairs = (variable.partition("=") for variable in self._image.variables)
        return {name: value for name, _, value in pairs if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)}

    def _start(self, process: DetachedProcess, command: Command, words: Sequence[str], *, is_first: bool) -> str:
        """A script that runs these words in a new container. Some entrypoints have to be its first process."""
        flags = [
            f"--bind={self.workspace.files}:{self.files}:{'rw' if command.writes_files else 'ro'}",
            *(f"--bind={process.folder}/tmp:/tmp", f"--pwd={self._image.working_folder}"),
            *([f"--bind={command.model}:{MODEL_FOLDER}"] if command.model else []),
            *(["--no-init"] if is_first else []),
            *(["--nv"] if _has_gpus(command) else []),
        ]
        # The user's own APPTAINERENV_ variables would get past --cleanenv.
        lines = ["unset dlmatrix_none $(env | grep -Eo '^(APPTAINER|SINGULARITY)ENV_[A-Za-z0-9_]*')"]
        lines += [
            f'export APPTAINERENV_{name}="${name}"' for name in WORKER_COUNTS if name not in self._image_variables
        ]
        lines.append(f"{_make_folders(process)} || exit")
        if self._has_temp_files:
            lines.append(self._beside_temp(process, f"cp -pR /tmp/. {_JOB_TEMP} 2>/dev/null"))
        lines.append("set --")
        if _has_gpus(command):
            lines.append(self._list_driver_libraries(process))
        return "; ".join([*lines, f"exec {self._exec(process, flags, words, further_flags=_SHELLS_ARGUMENTS)}"])

    def _list_driver_libraries(self, process: DetachedProcess) -> str:
        """A script whose `set --` has the flag that puts the driver in ldconfig's cache, where Triton looks for it.

        NVIDIA's hook does that under Docker, and --nv does not. The image's /etc may be closed to the user, so the
        cache is written elsewhere and mounted. An image without ldconfig gets none.
        """
        ldconfig = f"PATH=$PATH:/sbin ldconfig -X -C {SHARED}/{_LINKER_CACHE} {_DRIVER_FOLDER}"
        write = self._exec(process, ["--nv", "--pwd=/"], ["sh", "-c", ldconfig])
        bind = shlex.quote(f"--bind={process.shared}/{_LINKER_CACHE}:/etc/{_LINKER_CACHE}:ro")
        return f"{write} </dev/null >/dev/null 2>&1 && set -- {bind}"

    def _beside_temp(self, process: DetachedProcess, script: str) -> str:
        """Runs a script where the image's /tmp is still to be seen. The job's own, which has more room, hides that."""
        return self._exec(process, [f"--bind={process.folder}/tmp:{_JOB_TEMP}", "--pwd=/"], ["sh", "-c", script])

    def _exec(
        self, process: DetachedProcess, flags: Sequence[str], words: Sequence[str], further_flags: str = ""
    ) -> str:
        """`further_flags` are for the shell to expand."""
        always = [
            *("--cleanenv", "--no-eval", "--pid", "--writable-tmpfs", "--no-mount=cwd,tmp"),
            *(f"--home={process.folder}/home:{_HOME}", f"--bind={process.shared}:{SHARED}"),
            f"--bind={process.shared}/{_VARIABLES}:{_APPTAINERS_VARIABLES}:ro",
        ]
        return f"apptainer --silent exec {further_flags} {shlex.join([*always, *flags, self._image.id, *words])}"


def _has_gpus(command: Command) -> bool:
    return command.processor == "gpu" and bool(command.devices)


def _make_folders(process: DetachedProcess) -> str:
    return shlex.join(["mkdir", "-p", f"{process.folder}/home", f"{process.folder}/tmp"])
