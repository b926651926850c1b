"""Layers: folders into which uv installs what this interpreter lacks. They are made whole, and then never change."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Callable, Collection, Dict, List, Mapping, Optional, Sequence, Set

from .distributions import Distribution, canonical, own_site_folders, site_folder
from .pip_config import sources_in, uv_variables

UNREACHABLE_SIGNS = ("Failed to fetch", "error sending request", "Request failed")
NO_SOLUTION = "No solution found"
_NO_SUCH_PACKAGE = re.compile(r"not found in|no versions? of|no (usable )?wheels")
_KEPT_SECONDS = 7 * 86400


class Problem(Exception):
    """Why an install ended. `kind` is conflict, unreachable, build, uv or other."""

    def __init__(self, kind: str, said: str) -> None:
        super().__init__(said)
        self.kind = kind


def run(command: Sequence[str], folder: Path, environ: Mapping[str, str]) -> Optional[str]:
    """Runs a command with its output passed on to ours. Gives that output if it failed."""
    output = bytearray()
    with subprocess.Popen(
        command, cwd=str(folder), env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or ():
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
            output += line
    if process.returncode:
        return output.decode(errors="replace") or "exit code {}".format(process.returncode)
    return None


def say(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def _digest(recipe: object) -> str:
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16]


class Layers:
    """Makes and finds the layers for this interpreter."""

    def __init__(self, uv: str, cache: Path, framework: Sequence[Distribution], package_index: Optional[str]) -> None:
        self.framework = {distribution.name: distribution for distribution in framework}
        self.scratch = Path(tempfile.mkdtemp())
        self._uv_path = uv
        self._cache = cache
        self._identity = [sys.version, sys.prefix, [distribution.stem for distribution in framework]]
        self._environ = {**os.environ, **uv_variables(os.environ, package_index)}
        # uv keeps what it builds from source, and would use that again beside another framework.
        self._uv_cache = cache / ("uv-" + _digest(self._identity))

    def cached(self, what: str, recipe: object, fill: Callable[[Path], None]) -> Path:
        """The layer for this recipe, filled if it is not there yet. It serves for a day, as new releases come out."""
        sources = sorted(sources_in(self._environ).items())
        layer = self._cache / _digest([self._identity, sources, time.strftime("%Y-%m-%d"), recipe])
        if layer.is_dir():
            say("{}: installed earlier today, in {}".format(what, layer))
            return layer
        self._uv_cache.mkdir(parents=True, exist_ok=True)
        os.utime(str(self._uv_cache))
        self._remove_old()
        draft = Path(tempfile.mkdtemp(dir=str(self._cache)), "layer")
        try:
            site_folder(draft).mkdir(parents=True)
            fill(draft)
            draft.rename(layer)
        except OSError:
            if not layer.is_dir():  # else another command has made the same meanwhile
                raise
        finally:
            shutil.rmtree(str(draft.parent), ignore_errors=True)
        return layer

    def install(
        self, layer: Path, arguments: Sequence[str], below: Mapping[str, Distribution], held: Collection[str] = ()
    ) -> None:
        """Installs what `below` lacks. Nothing there is replaced unless it has to be, and never what is held."""
        present = {name: found for name, found in {**below, **self.framework}.items() if found.has_valid_version}
        _write(
            {name: text for found in present.values() for name, text in found.stub_files().items()}, site_folder(layer)
        )
        fixed = {*held, *self.framework}
        pinned = set(present) - fixed - {canonical(re.split(r"[^\w.-]", word)[0]) for word in arguments}
        options = ["--constraints", "held.txt", *self._prepare_builds()]
        while True:
            pins = ["{}=={}\n".format(name, present[name].version) for name in present if name in pinned | fixed]
            _write({"held.txt": "".join(pins)}, self.scratch)
            said = self._uv("install", layer, [*options, *arguments])
            if said is None:
                break
            pinned = _fewer_pins(pinned, said, fixed)
        for marker in list(site_folder(layer).glob("*.dist-info/STUB")):
            shutil.rmtree(str(marker.parent))

    def pip(self, action: str, layer: Path, arguments: Sequence[str]) -> None:
        """Runs one of uv's pip commands on a layer, as it is."""
        said = self._uv(action, layer, arguments)
        if said is not None:
            raise Problem("other", said)

    def _uv(self, action: str, layer: Path, arguments: Sequence[str]) -> Optional[str]:
        say("$ uv pip {} {}".format(action, " ".join(map(shlex.quote, arguments))))
        command = [self._uv_path, "pip", action, "--python", sys.executable, "--prefix", str(layer), "--color=never"]
        environ = {**self._environ, "UV_CACHE_DIR": str(self._uv_cache), "UV_NO_WRAP": "1"}
        environ["PYTHONPATH"] = str(self.scratch / "for-builds")
        return run([*command, *arguments], self.scratch, environ)

    def _prepare_builds(self) -> List[str]:
        """Lets what uv builds from source see this interpreter's framework, in place of one from the index."""
        lines = ["site.addsitedir({!a})\n".format(str(folder)) for folder in own_site_folders()]
        pins = []
        for distribution in self.framework.values():
            path = self.scratch / (distribution.stem + "-py3-none-any.whl")
            with zipfile.ZipFile(str(path), "w") as wheel:
                for name, text in distribution.stub_files().items():
                    wheel.writestr(name, text)
            pins.append("{} @ {}\n".format(distribution.name, path.as_uri()))
        files = {"for-builds/sitecustomize.py": "import site\n" + "".join(lines), "for-builds.txt": "".join(pins)}
        _write(files, self.scratch)
        return ["--build-constraints", "for-builds.txt"]

    def _remove_old(self) -> None:
        for folder in self._cache.iterdir():
            try:
                if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(str(folder))
            except OSError:
                continue  # another command is at the same work


def _fewer_pins(pinned: Set[str], said: str, fixed: Collection[str]) -> Set[str]:
    """The packages to keep as they are in the next try. Raises if no other try can help."""
    if any(sign in said for sign in UNREACHABLE_SIGNS):
        raise Problem("unreachable", said)
    named = set(re.findall(r"([\w.-]+)(?:\[[^\]]*\]|\{[^}]*\})?==", said))
    if NO_SOLUTION not in said:
        # The pins may have led uv back to a release that is too old to build.
        if pinned and "Failed to build" in said:
            say("Trying again, with only the framework held.")
            return set()
        raise Problem("other", said)
    if named & pinned:
        say("Trying again, without holding {}.".format(", ".join(sorted(named & pinned))))
        return pinned - named
    if named.isdisjoint(fixed) and _NO_SUCH_PACKAGE.search(said):
        raise Problem("other", said)
    raise Problem("conflict", said)


def _write(files: Dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
