"""The login node, where Slurm's commands run: this machine, or the one that --host names."""

from __future__ import annotations

import shlex
import socket
from typing import IO

from dlmatrix.runners.config.settings import SlurmSettings
from dlmatrix.runners.hosts.base import Host, Sink
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.openssh import OpenSshHost
from dlmatrix.runners.support.cancellation import NEVER, CancelToken

# A user's settings for squeue would hide jobs from us, and those of a job that we run in would shape our own.
# Of sbatch's, only those go that would keep us from following a job, or keep our PATH from it.
_FORGET_SETTINGS = (
    "unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_ERROR SBATCH_CLUSTERS SBATCH_EXPORT "
    "$(env | grep -Eo '^(SQUEUE|SCANCEL|SINFO|SRUN|SLURM)_[A-Z0-9_]*' "
    "| grep -Ev '^SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$')"
)


class LoginNode(Host):
    """A host whose cache folder the cluster's nodes see too."""

    def __init__(self, settings: SlurmSettings, cancel: CancelToken) -> None:
        self._host: Host = LocalHost()
        self.name = socket.gethostname()
        if settings.host:
            [self.name] = settings.host
            self._host = server = OpenSshHost(self.name, settings.ssh_config)
            try:
                server.connect(cancel)
            except BaseException:
                server.close()
                raise
        self._preamble = _FORGET_SETTINGS
        if settings.shared_folder:
            folder = shlex.quote(settings.shared_folder.rstrip("/"))
            self._preamble += f"\nexport XDG_CACHE_HOME={folder} UV_PYTHON_INSTALL_DIR={folder}/dlmatrix/pythons"

    def stream(self, script: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        # Slurm's commands often fail with 255, which from ssh would mean that the connection dropped.
        script = f"(\n{script}\n) || exit $(($? == 255 ? 1 : $?))"
        return self._host.stream(f"{self._preamble}\n{script}", stdin, output, errors, cancel)

    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        return self._host.interact(f"{self._preamble}\n{script}", cancel)

    def close(self) -> None:
        self._host.close()
