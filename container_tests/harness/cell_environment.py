"""Locks a cell's own wheels, and finds the environment that holds just those files in the cache or builds it.

runners/packages/venv_cache.py is the other end.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, Sequence

from .cache import digest
from .driver import cuda_among, offered_cuda, why_too_old
from .install_request import NOTE, REQUEST_VARIABLE, CellWheels
from .lock import Lock, contents_of, lock_text
from .overlay import PIP_FOLDER
from .pip_config import names_a_source
from .url_secrets import drop_from_installed
from .uv_commands import Problem, Uv, answer, say

_NO_CPU_BUILD = (
    "PyTorch's index of CPU builds could not be used. Taking the usual build, which comes with some gigabytes of CUDA."
)
_PIP_COMMAND = """#!/usr/bin/env python
import runpy, sys
sys.path.append(sys.prefix + "/{}")
runpy.run_module("pip", run_name="__main__")
""".format(PIP_FOLDER)


def cell_environment(uv: Uv, request: Sequence[Any]) -> Dict[str, Any]:
    wheels = CellWheels(*request)
    if wheels.prefers_cpu_torch and not names_a_source(uv.environ, uv.root):
        uv.environ["UV_TORCH_BACKEND"] = "cpu"
        try:
            lock = _lock(uv, wheels)
        except Problem:
            del uv.environ["UV_TORCH_BACKEND"]
            say(NOTE + _NO_CPU_BUILD)
            lock = _lock(uv, wheels)
    else:
        lock = _lock(uv, wheels)
    if wheels.uses_this_driver:
        _require_driver(lock)

    def fill(entry: Path) -> None:
        packages = entry / "packages"
        uv.run(["venv", "--quiet", "--no-project", "--python", sys.executable, str(packages)])
        uv.install(lock.values(), ["--python", str(packages), *uv.list_option("--build-constraints")])
        if "pip" not in lock:
            _add_pip_apart(uv, packages)
        drop_from_installed(packages)
        overlay = [str(packages / "bin/python"), "-m", "container_tests.harness.overlay", str(entry / "overlay")]
        subprocess.run(overlay, check=True)
        (entry / "pylock.toml").write_text(stored, encoding="utf-8")

    stored = lock_text(package.to_store() for package in lock.values())
    key = digest([sys.version, sys.base_prefix, contents_of(lock.values()), *uv.tools_for(lock.values())])
    named = [line.partition("@")[0].strip() for line in wheels.requirements]  # a URL may hold a token
    contents = "{} on Python {}.{}".format(" ".join(named), *sys.version_info)
    return {
        "entry": str(uv.cache.entry("environments", key, contents, fill)),
        "lock": stored,
        "torch_backend": uv.environ.get("UV_TORCH_BACKEND", ""),
    }


def _lock(uv: Uv, wheels: CellWheels) -> Lock:
    arguments = [uv.write("wheels.txt", wheels.requirements)]
    arguments += ["--only-binary=" + name for name in wheels.only_binary]
    for option in ("--constraints", "--build-constraints"):
        arguments += uv.list_option(option)
    # The user's choice of the oldest releases is about their own dependencies.
    return uv.lock([*arguments, "--resolution=highest"], may_be_offline=not wheels.follows_index)


def _require_driver(lock: Lock) -> None:
    """Before the download, which is gigabytes."""
    refusal = why_too_old(offered_cuda(), cuda_among({name: package.version for name, package in lock.items()}))
    if refusal:
        raise Problem("driver", refusal)


def _add_pip_apart(uv: Uv, packages: Path) -> None:
    """Lets a check call pip, as it can in an image. Among the packages, pip would hide that a project needs it."""
    lock = uv.lock([uv.write("pip.txt", ["pip"]), "--resolution=highest"])
    uv.install(lock.values(), ["--python", str(packages), "--target", str(packages / PIP_FOLDER)])
    for name in ("pip", "pip3", "pip{}.{}".format(*sys.version_info)):
        (packages / "bin" / name).write_text(_PIP_COMMAND)


if __name__ == "__main__":
    answer(os.environ.pop(REQUEST_VARIABLE), cell_environment)
