"""An image whose container Kubernetes has started already."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.check import Check
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.workspace import HARNESS, Workspace
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.kubernetes.manifests import NODE_FOLDER, SECRETS_SCRIPT
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.runtimes.entrypoint import Entrypoint
from dlmatrix.runners.runtimes.image import ImageRuntime
from dlmatrix.runners.runtimes.trial import run_trial
from dlmatrix.runners.support.cancellation import CancelToken

# A container's command starts in the image's own working folder.
_ENTER = f'cd "$(cat {NODE_FOLDER}/working-folder)"'


class Pod(ImageRuntime):
    """One pod's container. Its commands descend from its main process, and so from the entrypoint if that ran."""

    files = f"{NODE_FOLDER}/files"

    def __init__(self, workspace: Workspace, uri: str, image: StoredImage, entrypoint: Entrypoint) -> None:
        super().__init__(workspace, uri, image)
        self._entrypoint = entrypoint
        self._is_under_entrypoint = entrypoint.wraps_checks
        self._secrets: Collection[str] = ()

    def for_check(self, workspace: Workspace, secrets: Collection[str], *, is_under_entrypoint: bool) -> Pod:
        """The same image in a check's own pod, whose Secret holds the variables with these names."""
        other = self.moved_to(workspace)
        assert isinstance(other, Pod)
        other._secrets, other._is_under_entrypoint = secrets, is_under_entrypoint
        return other

    def prepare(
        self, processor: str, devices: Sequence[str], cancel: CancelToken, checks: Sequence[Check] = ()
    ) -> list[str]:
        if self._is_under_entrypoint:
            # For a server's client, whose pod keeps the entrypoint for the server.
            process = DetachedProcess(self.workspace)
            script = shlex.join(["exec", "sh", f"{self.files}/{HARNESS}/entrypoint.sh", process.shared])
            run_trial(process, Scripts(script), cancel)
            self._learn_from(process)
        return self._conclude_trials(checks)

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        open_variables = {name: value for name, value in command.variables.items() if name not in self._secrets}
        inside = self._script_for(process.shared, replace(command, variables=open_variables))
        if self._secrets:
            inside = f". {SECRETS_SCRIPT} || exit\n{inside}"
        return Scripts(self.reproduction(process, command), inside=inside)

    def why_not_started(self, output: str) -> str:
        return f"A command did not start in the pod of {self.name} on {self.workspace.host.name}: {explain(output)}"

    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        start = f"{_ENTER}; exec sh {process.shared}/inside.sh"
        if command.interactive:  # `kubectl exec` starts it, and not the main process
            return f"umask 022; {start}"
        return start

    def _is_wrapped(self, command: Command) -> bool:
        return self._is_under_entrypoint and not command.interactive
