"""Which of a package's programs cannot start. They are only read, as running one might do anything."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Dict, List, Optional

FOREIGN = "it is for another platform"
_NOT_ON_PATH = "it is not on PATH"
_MAY_BE_A_PROGRAM = re.compile(r"(^|/)(bin|Scripts)/[^/]+$|/[^/.]+(\.\d+)*$")  # such as binaries/ffmpeg-v7.0.2
_COMMAND = re.compile(r"(\.\./)*(bin|Scripts)/[^/]+")  # `uv pip install --target` lists them with no dots
_LIBRARY = re.compile(r"\.(so(\.\d+)*|o|dylib|dll)$")
_PYTHON_OF_A_SCRIPT = re.compile(rb"#! *(?:/usr/bin/env +)?(\S*python[\d.]*)\s")


def broken_programs(site: Path, listed: List[str], wheel: str) -> Dict[str, str]:
    """Each program that cannot start, with the reason. `wheel` is the text of the package's WHEEL file."""
    broken: Dict[str, Optional[str]] = {}
    platforms = {}
    for file in filter(_MAY_BE_A_PROGRAM.search, listed):
        is_a_command = bool(_COMMAND.fullmatch(file))
        name = f"bin/{Path(file).name}" if is_a_command else file
        path = _command_at(site, file) if is_a_command else site / file
        start = _start_of(path) if path else b""
        if path is None:
            broken[name] = "it is not there"
        elif is_a_command and not os.access(str(path), os.R_OK):
            broken[name] = f"user {os.getuid()} may not read it"
        elif is_a_command and not start and not path.suffix and path.is_file():
            broken[name] = "it is empty"
        elif _platform_of(start) and not _LIBRARY.search(file):
            platforms[name] = _platform_of(start)
            broken[name] = _why_it_cannot_start(path, is_a_command)
        elif is_a_command and start.startswith(b"#!"):
            broken[name] = _why_it_cannot_start(path, is_a_command)
    # Some wheels bring a program for each platform, and one for any platform may bring an optional helper.
    is_for_one_platform = re.search(r"(?m)^Tag: .*(?<!-any)$", wheel)
    if is_for_one_platform and _platform_of(_start_of(Path(sys.executable))) not in platforms.values():
        broken.update(dict.fromkeys(platforms, FOREIGN))
    return {name: reason for name, reason in broken.items() if reason}


def _command_at(site: Path, file: str) -> Optional[Path]:
    """Where the command is now. `pip install --target` and a copy between stages move it from its listed place."""
    name = Path(file).name
    places = [f"{site}/{file}", f"{site}/bin/{name}", shutil.which(name)]
    return next((Path(place) for place in places if place and os.access(place, os.F_OK)), None)


def _why_it_cannot_start(path: Path, is_a_command: bool) -> Optional[str]:
    start = _start_of(path)
    if re.match(rb"#![^\n]*\r\n", start):
        return "its lines end as on Windows"
    script = _PYTHON_OF_A_SCRIPT.match(start)
    if script and not shutil.which(os.fsdecode(script.group(1))):
        return f"its first line names {os.fsdecode(script.group(1))}, which is not there"
    if not os.access(str(path), os.X_OK):
        return "it is not executable"
    return _NOT_ON_PATH if is_a_command and not shutil.which(path.name) else None


def _platform_of(start: bytes) -> Optional[bytes]:
    """What is the same for all compiled programs of one system and CPU. None for any other file."""
    if start.startswith(b"\x7fELF"):
        return start[18:20]
    if start.startswith((b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
        return b"macOS"
    return b"Windows" if start.startswith(b"MZ") else None


def _start_of(path: Path) -> bytes:
    if not (os.access(str(path), os.R_OK) and path.is_file()):
        return b""
    with path.open("rb") as file:
        return file.read(256)
