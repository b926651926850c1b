"""The image's other environments: virtual ones, conda's, and folders that only a script puts on Python's path."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence

from container_tests.any_framework import causes, target_folders
from container_tests.any_framework.findings import Finding, Report, about_folder, in_one_line, some_of
from container_tests.any_framework.installed import Package, not_installed
from container_tests.harness.metadata_files import folders_in, import_folders, text_of

_DEEPEST = 6  # as pipx's are, in /root/.local/share/pipx/venvs
_IS_PASSED_OVER = re.compile(
    r"^/+(usr/(lib|share|include)|lib\w*|var/(lib|cache)|tmp)$"
    r"|/(\.git|node_modules|python3[.\d]*|\.cache/(?!pypoetry$)[^/]+)$"
)
_MAIN_PLACES = ("opt/venv", "venv")  # where Dockerfiles put the environment of the image's own work
_INSTALLERS = {"pip", "setuptools", "wheel"}
_FINDS_ITS_OWN = re.compile(r"\b(uv|poetry|pipenv|pdm|hatch|pixi) run\b")
_SITE = "lib/python3.*/site-packages"
_OLDEST_MINOR = 6


def examine_below(top: Path, present: Dict[str, Package]) -> Report:
    """`present` are the packages of the cell's own Python."""
    command = os.environ.get("DLMATRIX_JOB_IMAGE_COMMAND", "")
    report = Report([], [])
    for environment in _environments_below(top):
        is_used = _is_in_use(environment, top, command)
        obstacle = _why_not_examined(environment, is_used)
        found = [] if is_used else list(_if_inactive(environment, top, present))
        # Of one that was copied in by the way, it is enough to say so.
        found = [one for one in found if one.is_fault] or ([obstacle] if obstacle else found)
        report = report.joined_with(Report.of(found))
        if not obstacle:
            report = report.joined_with(_examine(environment, f"{environment}/bin/python"))
    return report.joined_with(_examine_folders(top, command))


def _examine_folders(top: Path, command: str) -> Report:
    """Those that only the command or a script puts on the path."""
    folders = list(filter(_is_for_this_python, target_folders.named_below(top, command)))
    libraries = target_folders.library_folders(top, command) if folders else []
    report = Report([], [])
    for folder in folders:
        report = report.joined_with(_examine(folder, sys.executable, [folder, *folders], libraries))
    if all(library.startswith("/") and "$" not in library for library in libraries):
        return report
    # A library that we did not find may lie in a folder that only the script can work out.
    doubts = list(filter(causes.lacks_library, report.faults))
    faults = [fault for fault in report.faults if fault not in doubts]
    return report._replace(faults=faults, warnings=report.warnings + doubts)


def _is_for_this_python(folder: Path) -> bool:
    """Unless its wheels are for another that the image has."""
    tags = " ".join(map(text_of, folder.glob("*.dist-info/WHEEL")))
    minors = set(re.findall(r"Tag: cp3(\d+)-cp", tags)) - {str(sys.version_info[1])}
    return not any(shutil.which(f"python3.{minor}") for minor in minors)


def _examine(
    environment: Path, python: str, first_on_the_path: Sequence[Path] = (), libraries: Sequence[str] = ()
) -> Report:
    """Has a Python examine an environment or a folder of packages, as if that had been activated."""
    print(f"In {environment}:")
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as scratch:
        written = Path(scratch, "report.json")
        variables = {
            **os.environ,
            "PATH": f"{environment}/bin:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [*first_on_the_path, *folders_in("PYTHONPATH")])),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, [*libraries, *folders_in("LD_LIBRARY_PATH")])),
            # Where the image's packages lie, and which of them it ships, is asked only of the cell's Python.
            "DLMATRIX_JOB_RUNTIME": "wheels",
            "DLMATRIX_JOB_UNCHECKED": "",
            "DLMATRIX_JOB_OUTPUT": scratch,
        }
        command = [python, "-m", "container_tests.any_framework.examination", str(environment), str(written)]
        if subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env=variables).returncode:
            return Report([f"the Python of {environment} could not examine its packages. The log says why."], [])
        found = Report(*json.loads(written.read_text()))
    return Report(
        [f"in {environment}, {sentence}" for sentence in found.faults],
        [f"In {environment}, {sentence}" for sentence in found.warnings],
        {f"{environment}:{module}": works for module, works in found.imports.items()},
        {f"{environment}:{package}": paths for package, paths in found.lost_files.items()},
        {f"{environment}:{package}": version for package, version in found.versions.items()},
    )


def _environments_below(top: Path) -> List[Path]:
    """Those that hold packages, without any whose packages this Python has too."""
    searched = {folder.resolve() for folder in import_folders()}
    found = []
    on_the_path = [folder.parent for folder in folders_in("PATH") if os.access(f"{folder}/../pyvenv.cfg", os.F_OK)]
    for environment in dict.fromkeys(folder.resolve() for folder in [*_walk(top), *on_the_path]):
        is_ours = any(site.resolve() in searched for site in environment.glob(_SITE))
        if _packages_in(environment) and not is_ours:
            found.append(environment)
    return found


def _walk(top: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(str(top)):
        if "pyvenv.cfg" in files or "conda-meta" in inner:
            yield Path(folder)
            inner[:] = [name for name in inner if name == "envs"]
        if len(Path(folder).relative_to(top).parts) == _DEEPEST:
            inner.clear()
        inner[:] = sorted(name for name in inner if not _IS_PASSED_OVER.search(f"{folder}/{name}"))
        inner[:] = [name for name in inner if not os.path.ismount(f"{folder}/{name}")]


def _packages_in(environment: Path) -> List[str]:
    return not_installed(environment.glob(f"{_SITE}/*-info"), _INSTALLERS)


def _is_in_use(environment: Path, top: Path, command: str) -> bool:
    """Whether the image leads to it. One of conda's is there for its users to activate."""
    if (environment / "conda-meta").exists() or _FINDS_ITS_OWN.search(command):
        return True
    programs = [path for folder in folders_in("PATH") if os.access(str(folder), os.X_OK) for path in folder.glob("*")]
    is_linked = any(environment in Path(os.path.realpath(str(program))).parents for program in programs)
    return is_linked or target_folders.is_named_below(top, environment, command)


def _why_not_examined(environment: Path, is_used: bool) -> Optional[Finding]:
    """What keeps the environment's own Python from examining its packages."""
    if not (is_used or str(environment) in text_of(environment / "bin/activate")):
        what = f"{environment} was made elsewhere and nothing uses it, so it was not examined. Add it to .dockerignore"
        return about_folder(environment, False, what)
    python = environment / "bin/python"
    if not os.access(str(python), os.X_OK):
        what = f"the environment {environment} has no Python that starts. Make it with a Python that the image has"
        return about_folder(environment, True, what)
    command = [str(python), "-c", "import sys; print(sys.version_info[1])"]
    asked = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if asked.returncode:
        error = in_one_line(asked.stderr.decode(errors="replace"))
        return about_folder(environment, True, f"{python} does not start: {error}")
    minor = int(asked.stdout.split()[-1])
    if not any(environment.glob(f"lib/python3.{minor}*/site-packages/*-info")):
        what = f"{python} is Python 3.{minor}, and its environment was made with another. Make it again"
        return about_folder(environment, True, what)
    if minor < _OLDEST_MINOR:
        return about_folder(environment, False, f"{environment} was not examined, as it has Python 3.{minor}")
    return None


def _if_inactive(environment: Path, top: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    """For one that is not in use. `RUN . bin/activate` does not last, but users may activate it for themselves."""
    names = [name for name in _packages_in(environment) if name not in present]
    if names:
        what = f"{environment} holds {some_of(names)}, but nothing activates it. Put its bin first on PATH with ENV"
        yield about_folder(environment, environment in (top / place for place in _MAIN_PLACES), what)
