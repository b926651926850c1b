"""use_installed.py PACKAGE...: makes these installed packages what the tests in this copy of a project import.

pytest puts a project's folders on sys.path in many ways, and then the sources would be tested in place of the build.
So the build's files are written over their sources, and `import_guard.py` keeps the rest of those from being used.
"""

import csv
import filecmp
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Set, Tuple

from . import import_guard, overlay
from .distributions import canonical, site_folder

# A careless setup.py installs these too, without the data that the project's tests read from them.
_NO_PART_OF_A_LIBRARY = {"benchmarks", "docs", "examples", "scripts", "test", "tests", "tools", ".."}
Files = Dict[Path, Path]  # installed files, by their names in the wheel


def installed_files(package: str) -> Optional[Files]:
    """The files of the distribution that an import finds. None if there is none, or if it is an editable install."""
    for folder in map(Path, filter(os.path.isdir, sys.path[1:])):
        for record in folder.glob("*.dist-info/RECORD"):
            if canonical(record.parent.name.partition("-")[0]) != package:
                continue
            origin = record.with_name("direct_url.json")
            if origin.exists() and json.loads(origin.read_text()).get("dir_info", {}).get("editable"):
                return None
            rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
            names = [Path(row[0]) for row in rows if row and "__pycache__" not in row[0]]
            return {name: folder / name for name in names if _is_of_the_library(name) and (folder / name).is_file()}
    return None


def _is_of_the_library(name: Path) -> bool:
    top = name.parts[0]
    return not (name.is_absolute() or top in _NO_PART_OF_A_LIBRARY or top.endswith((".dist-info", ".pth")))


def source_folders(copy: Path, tops: Dict[str, Files]) -> Dict[str, Path]:
    """The folder that holds the sources of each top-level package or module: the one that is most like the build."""
    best: Dict[str, Tuple[Tuple[int, int, int], Path]] = {}
    for name, subfolders, files in os.walk(str(copy)):
        folder = Path(name)
        for top in tops.keys() & {*subfolders, *files}:
            pairs = [(str(folder / name), str(file)) for name, file in tops[top].items() if (folder / name).is_file()]
            likeness = sum(filecmp.cmp(*pair, shallow=False) for pair in pairs), len(pairs), -len(folder.parts)
            if pairs and (top not in best or likeness > best[top][0]):
                best[top] = likeness, folder
    return {top: folder for top, (_, folder) in best.items()}


def write_over(folder: Path, files: Files) -> None:
    """Puts the build's files in the place of their sources."""
    for name, installed in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and filecmp.cmp(str(path), str(installed), shallow=False):
            continue
        if os.path.lexists(str(path)):
            path.unlink()
        shutil.copy(str(installed), str(path))


def unpackaged_data(package: Path, built: Set[Path]) -> Iterator[str]:
    """The data files that the build lacks, but for whatever may be a test or a test's data."""
    built_folders = {folder for path in built for folder in path.parents}
    for name, subfolders, files in os.walk(str(package)):
        folder = Path(name)
        subfolders[:] = [child for child in subfolders if not import_guard.is_of_tests(child)]
        if folder not in built_folders and any(folder.rglob("*.py")):
            subfolders.clear()
            continue
        for path in (folder / file for file in files if not import_guard.is_of_tests(file)):
            if path not in built and path.suffix not in (".py", ".ipynb") and not _has_doctests(path):
                yield str(path)


def _has_doctests(path: Path) -> bool:
    return path.is_file() and b">>> " in path.read_bytes()


def use_installed(packages: List[str], copy: Path, environment: Path) -> None:
    tops: Dict[str, Files] = {}
    guarded = set()
    for package in packages:
        files = installed_files(package)
        if files == {}:
            guarded.add(package.replace("-", "_"))  # the build has forgotten all of it
        for name, file in (files or {}).items():
            tops.setdefault(name.parts[0], {})[name] = file
    if not (tops or guarded):
        return
    if not environment.exists():
        overlay.create(environment, [])
    folders = source_folders(copy, tops)
    built = {file for files in tops.values() for file in files.values()}
    data, places = {}, {}
    for top, files in tops.items():
        if top in folders:
            write_over(folders[top], files)
            built.update(folders[top] / name for name in files)
            data[top] = list(unpackaged_data(folders[top] / top, built))
            name, file = next(iter(files.items()))
            places[os.path.realpath(str(file.parents[len(name.parts) - 1] / top))] = str(folders[top] / top)
        elif top.endswith(".libs"):  # compiled modules look for these beside their own package
            for folder in set(folders.values()):
                write_over(folder, files)
    guarded.update(top.partition(".")[0] for top in tops)
    sources = [str(copy), *_own_folders_on_path(copy)]
    import_guard.write_into(site_folder(environment), guarded, built, sources, data)
    # Where the sources of each installed package are, for cases.py and outputs.py.
    (environment / "sources.json").write_text(json.dumps(places))


def _own_folders_on_path(copy: Path) -> List[str]:
    """The folders of the user's own project that their PYTHONPATH names."""
    original = Path(os.environ["DLMATRIX_JOB_ORIGINAL"], Path(os.environ["DLMATRIX_JOB_FILES"]).relative_to(copy))
    entries = [Path(os.path.realpath(entry)) for entry in os.environ["PYTHONPATH"].split(":") if entry]
    return [str(entry) for entry in entries if original.resolve() in (entry, *entry.parents)]


if __name__ == "__main__":
    use_installed(sys.argv[1:], Path(os.environ["DLMATRIX_JOB_COPY"]), Path(os.environ["DLMATRIX_JOB_ENVIRONMENT"]))
