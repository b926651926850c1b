"""Running uv for this interpreter, in the user's project and with the user's settings."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Sequence, Set

from .cache import Cache
from .distributions import canonical
from .install_request import ANSWER, Setup
from .lock import Lock, Locked, lock_text, read_lock
from .pip_config import LIST_VARIABLES, binary_options, list_files, uv_variables, wanted_defaults

UNREACHABLE_SIGNS = ("Failed to fetch", "error sending request", "Request failed")
NO_SOLUTION = "No solution found"
_FROM_MEMORY = "The package index could not be reached, so the packages are those that uv last saw there."


class Problem(Exception):
    """Why an install ended. `kind` is conflict, floors, unreachable, build, driver, uv or other."""

    def __init__(self, kind: str, said: str) -> None:
        super().__init__(said)
        self.kind = kind


def say(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


class Uv:
    """uv's commands. Each passes its output on to ours, and raises Problem if it fails."""

    def __init__(self, setup: Setup, scratch: Path) -> None:
        self.scratch = scratch
        self.cache = Cache(Path(setup.cache), setup.workspace)
        self.warnings: List[str] = []
        self.said = ""  # by the last command
        self._setup = setup
        self.root = self.here(setup.root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.environ = self._variables()
        self._lists = {} if setup.is_users_machine else list_files(os.environ)
        for option, paths in setup.lists.items():
            self._lists.setdefault(option, []).extend(path if "://" in path else str(self.here(path)) for path in paths)

    def here(self, path: str) -> Path:
        """Where a path of the user's machine is."""
        return Path(self._setup.mirror + path)

    def on_users_machine(self, path: str) -> str:
        mirror = self._setup.mirror
        return path[len(mirror) :] if path.startswith(mirror + "/") else path

    def write(self, name: str, lines: Iterable[str]) -> str:
        path = self.scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(line + "\n" for line in lines), encoding="utf-8", errors="surrogateescape")
        return str(path)

    def list_option(self, option: str, lines: Sequence[str] = ()) -> List[str]:
        """An option such as --constraints, for a file of these lines and of the user's own files."""
        if option == "--build-constraints":
            lines = [*lines, *self._setup.build_constraints]
        lines = [*lines, *("-r " + path for path in self._lists.get(option, ()))]
        # As a URL, since uv splits these options' values at spaces.
        return [option, Path(self.write(option.strip("-") + ".txt", lines)).as_uri()] if lines else []

    def lock(self, arguments: Sequence[str], preferred: Sequence[Locked] = (), may_be_offline: bool = True) -> Lock:
        """Resolves. The `preferred` versions are taken where they fit."""
        path = Path(self.write("pylock.toml", [lock_text(preferred)]))
        command = ["pip", "compile", "--python", sys.executable, "--no-universal", "--output-file", str(path)]
        command += [*binary_options(os.environ), *arguments]
        try:
            self.run(command, shows_result=False)
        except Problem as problem:
            if problem.kind != "unreachable" or not may_be_offline:
                raise
            try:
                self.run([*command, "--offline"], shows_result=False)
            except Problem:
                raise problem from None
            self.environ["UV_OFFLINE"] = "1"
            self.warnings.append(_FROM_MEMORY)
        return read_lock(path)

    def install(self, packages: Iterable[Locked], arguments: Sequence[str]) -> None:
        """Installs exactly these packages. As copies, or a run could change uv's own cache through them."""
        packages = list(packages)
        # uv would take a wheel that it has once built with other tools.
        built_anew = [package for package in packages if self.tools_for([package])]
        self._install([package for package in packages if package not in built_anew], arguments)
        if built_anew:
            self._install(built_anew, [*arguments, "--no-cache"])

    def tools_for(self, packages: Iterable[Locked]) -> List[str]:
        """The bounds on build tools that these packages depend on, as some of them have to be built."""
        is_any_built = any(package.is_from_an_index and not package.has_wheels for package in packages)
        return list(self._setup.build_constraints) if is_any_built else []

    def _install(self, packages: Iterable[Locked], arguments: Sequence[str]) -> None:
        path = self.write("pylock.install.toml", [lock_text(packages)])
        options = ["--preview-features=pylock", "--link-mode=copy", *binary_options(os.environ)]
        self.run(["pip", "install", *options, *arguments, "--requirements", path])

    def run(self, arguments: Sequence[str], shows_result: bool = True, folder: Optional[Path] = None) -> None:
        say("$ uv " + " ".join(map(shlex.quote, arguments)))
        output = bytearray()
        with subprocess.Popen(
            [self._setup.uv, *arguments],
            cwd=str(folder or self.root),
            env=self.environ,
            stdin=subprocess.DEVNULL,
            stdout=None if shows_result else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            for line in process.stderr or ():
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
                output += line
        self.said = output.decode(errors="replace")
        if process.returncode:
            raise Problem(_kind_of(self.said), self.said or "uv exited with code {}".format(process.returncode))

    def _variables(self) -> Dict[str, str]:
        setup = self._setup
        environ = {**os.environ, **uv_variables(os.environ, self.root)}
        environ.update(wanted_defaults(setup.defaults, environ, self.root))
        if setup.config_home and not setup.is_users_machine:
            # uv reads this after the runtime's own file for its user.
            environ["XDG_CONFIG_DIRS"] = "{}:{}".format(
                environ.get("XDG_CONFIG_DIRS", "/etc/xdg"), self.here(setup.config_home)
            )
        environ.update(setup.variables, UV_NO_WRAP="1", NO_COLOR="1")
        return {name: value for name, value in environ.items() if name not in LIST_VARIABLES.values()}


def packages_named_in(refusal: str) -> Set[str]:
    """The packages whose versions uv speaks of, in its account of why nothing fits."""
    return set(map(canonical, re.findall(r"([\w.-]+)(?:\[[^\]]*\]|\{[^}]*\})?(?:[<>=!~`]| @)", refusal)))


def _kind_of(said: str) -> str:
    # A build's own output may say anything.
    own_words = said.partition("[std")[0]
    if any(sign in own_words for sign in UNREACHABLE_SIGNS):
        return "unreachable"
    return "build" if "build backend returned an error" in said or "Call to `" in said else "other"


def answer(request: str, work: Callable[..., Mapping[str, Any]]) -> None:
    """Calls `work` with a Uv and the other parts of the request, and prints what it gives or why it could not."""
    first, *others = json.loads(request)
    setup, scratch = Setup(*first), Path(tempfile.mkdtemp())
    try:
        _require_working(setup.uv)
        uv = Uv(setup, scratch)
        reply = {**work(uv, *others), "warnings": uv.warnings}
        uv.cache.keep_under(setup.most_cache_bytes)
    except Problem as problem:
        reply = {"problem": problem.kind, "said": str(problem)[-20000:]}
    finally:
        shutil.rmtree(str(scratch), ignore_errors=True)
    say("\n" + ANSWER + json.dumps(reply))


def _require_working(uv: str) -> None:
    try:
        subprocess.run([uv, "--version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Problem("uv", str(error)) from None
