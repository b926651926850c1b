"""Getting uv to where it is needed. An image need have neither uv nor pip, and its host may have another CPU."""

from __future__ import annotations

import gzip
import os
import platform
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from dlmatrix.container_tests.harness.pip_config import uv_variables
from dlmatrix.runners.hosts.base import Reply, explain
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict


def uv_architecture(arch: str) -> str:
    return "aarch64" if arch == "arm64" else arch


def own_uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def run_own_uv(arguments: Sequence[str], folder: Path) -> Reply:
    """Runs uv on this machine, in this folder, with the user's settings."""
    script = f"cd {shlex.quote(str(folder))} && exec {shlex.join([own_uv(), *arguments])}"
    return LocalHost({**uv_variables(os.environ, folder), "NO_COLOR": "1", "UV_NO_WRAP": "1"}).run(script)


def sent_uvs(workspace: Workspace, machine: Machine, package_index: str | None, cancel: CancelToken) -> Iterator[str]:
    """Sends builds of uv, and gives their names among the workspace's files. Ask for the next if one does not run."""
    arch = uv_architecture(machine.hardware.arch)
    if sys.platform == "linux" and arch == platform.machine():
        yield _send(Path(own_uv()), "uv", workspace, cancel)
    yield _send(static_uv(arch, package_index, cancel), "uv-static", workspace, cancel)


def static_uv(arch: str, package_index: str | None, cancel: CancelToken) -> Path:
    """The build of our uv for Linux that needs no library, fetched once from the package index."""
    version = metadata.version("uv")
    program = cache_folder("uv") / f"uv-{version}-{arch}"
    if program.exists():
        return program
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        target = ["--target", folder, "--python", sys.executable, "--python-platform", f"{arch}-unknown-linux-musl"]
        command = [own_uv(), "pip", "install", *target, "--only-binary=:all:", f"uv=={version}"]
        index = {"UV_DEFAULT_INDEX": package_index} if package_index else {}
        reply = LocalHost(uv_variables(os.environ) | index).run(shlex.join(command), cancel=cancel)
        if reply.code:
            raise NoVerdict(
                f"Could not fetch uv {version} for Linux on {arch}, which installs packages on the host: "
                f"{explain(reply.errors)} Check the network, and --package-index or your pip and uv settings."
            )
        Path(folder, "bin", "uv").replace(program)
    return program


def _send(program: Path, name: str, workspace: Workspace, cancel: CancelToken) -> str:
    host, path = workspace.host, shlex.quote(f"{workspace.files}/{name}")
    if isinstance(host, LocalHost):
        host.check_output("copy uv", f"cp {shlex.quote(str(program))} {path} && chmod 755 {path}", cancel=cancel)
    else:
        host.check_output("unpack uv", f"gzip -dc >{path} && chmod 755 {path}", _packed(program), cancel)
    return name


def _packed(program: Path) -> bytes:
    """The program at two fifths of its size. Packing takes seconds, so it is done once."""
    packed = cache_folder("uv") / f"{program.name}-{metadata.version('uv')}-{program.stat().st_size}.gz"
    if not packed.exists():
        with tempfile.TemporaryDirectory(dir=packed.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(gzip.compress(program.read_bytes(), compresslevel=3))
            draft.replace(packed)
    return packed.read_bytes()
