"""Packages that the image holds in a place where Python does not find them."""

import email
import os
import pwd
import re
import sys
import zipfile
from pathlib import Path
from site import PREFIXES
from typing import Dict, Iterator, List, Optional

from container_tests.any_framework import target_folders
from container_tests.any_framework.findings import Finding, about_folder, some_of
from container_tests.any_framework.installed import Package, is_a_site, not_installed
from container_tests.harness.distributions import canonical
from container_tests.harness.metadata_files import folders_in, import_folders, text_of

_SITES = ("lib/python3.*/site-packages", "local/lib/python3.*/dist-packages")  # Debian's pip makes the second


def findings_of(present: Dict[str, Package]) -> Iterator[Finding]:
    yield from _on_pythons_path(present)
    # A host's PATH is no part of what is tested.
    if os.environ.get("DLMATRIX_JOB_RUNTIME") == "image" and not _is_isolated():
        yield from _off_pythons_path(present)


def _is_isolated() -> bool:
    """Whether this is a virtual environment that hides the system's packages on purpose."""
    return sys.base_prefix not in PREFIXES


def _on_pythons_path(present: Dict[str, Package]) -> Iterator[Finding]:
    """Packages in a folder that Python searches, which it does not find there."""
    # Any other closed folder of PYTHONPATH may be a leftover of the build.
    with_packages = {metadata.parent for metadata in _roots_packages()}
    sites = [site for site in map(Path, sys.path) if is_a_site(site) or site in with_packages]
    for site in dict.fromkeys([*sites, *_in_pth_files()]):
        closed = _closed_above(site / "module")
        if closed:
            what = f"Python looks for packages in {site}, but user {os.getuid()} may not enter {closed}. Move them"
            yield about_folder(site, True, what)
        elif site.is_dir() and not os.access(str(site), os.R_OK):
            yield about_folder(site, True, f"user {os.getuid()} may not read {site}, so Python finds no package there")
    for site in filter(Path.is_absolute, import_folders()):
        yield from _nested_in(site, present)
        yield from _spilled_into(site, present)
    for archive in filter(zipfile.is_zipfile, folders_in("PYTHONPATH")):
        yield from _zipped_in(archive, present)


def _roots_packages() -> List[Path]:
    """The metadata that the runner has found as root, if the image's user is another."""
    return list(map(Path, os.environ.get("DLMATRIX_JOB_ROOTS_PACKAGES", "").splitlines()))


def _in_pth_files() -> List[Path]:
    """The folders that .pth files name, whether or not they are there."""
    folders: List[Path] = []
    for site in filter(is_a_site, import_folders()):
        for file in sorted(site.glob("*.pth")):
            folders += map(Path, text_of(file).splitlines())
    return list(filter(Path.is_absolute, folders))


def _off_pythons_path(present: Dict[str, Package]) -> Iterator[Finding]:
    """Packages in a folder that Python does not search."""
    command = os.environ.get("DLMATRIX_JOB_IMAGE_COMMAND", "")
    folders = folders_in("PATH")
    for folder in folders:
        closed = _closed_above(folder)
        if closed:
            yield _of_a_closed_folder(folder, closed, present)
    for site in dict.fromkeys(site for prefix in _prefixes_named_by_the_image(command) for site in _sites_in(prefix)):
        if not _has_a_python(site, folders):
            yield from _if_stranded(site, present)
    unused = target_folders.unused_below(Path("/"), command)
    if target_folders.has_a_safe_path():
        unused += folders_in("DLMATRIX_JOB_IMAGE_WORKDIR")
    for folder in dict.fromkeys([*unused, *_meant_by_pythonpath()]):
        yield from _if_stranded(folder, present)


def _sites_in(prefix: Path) -> Iterator[Path]:
    """With those inside them, as when a whole prefix was copied into one."""
    for site in sorted(site for pattern in _SITES for site in prefix.glob(pattern)):
        yield site
        yield from _sites_in(site)


def _meant_by_pythonpath() -> List[Path]:
    """The folders that it fails to name, for a `;` between them, or a `~` or a `$HOME` that nothing expands."""
    named = folders_in("PYTHONPATH")
    parts = [part for folder in named for part in str(folder).split(";") if part]
    meant = [Path(os.path.expandvars(os.path.expanduser(part))) for part in parts]  # noqa: PTH111
    return [folder for folder in meant if folder not in named and os.access(f"{folder}/.", os.R_OK)]


def _with_metadata(present: Dict[str, Package]) -> Dict[str, Package]:
    return {name: package for name, package in present.items() if package.version}


def _nested_in(site: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    """A COPY with the wrong destination leaves packages a folder too deep. A package may hold others on purpose."""
    if not (is_a_site(site) or any(site.glob("*.dist-info")) or len(list(site.glob("*"))) == 1):
        return  # a project's sources may add a folder of their own to the path
    listed = _with_metadata(present)
    searched = [folder.resolve() for folder in import_folders()]
    for folder in sorted({metadata.parent for metadata in site.glob("*/*.dist-info")}):
        is_owned = any(file.startswith(f"{folder.name}/") for package in listed.values() for file in package.files)
        if not (is_owned or os.access(f"{folder}/__init__.py", os.F_OK) or folder.resolve() in searched):
            yield from _if_stranded(folder, listed)


def _spilled_into(site: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    """`COPY name* site-packages/` copies what each folder holds and not the folder, which leaves METADATA loose."""
    name = email.message_from_string(text_of(site / "METADATA"))["Name"]
    if name and canonical(name) not in _with_metadata(present):
        what = f"the files of {name} lie loose in {site}, as after a COPY with a wildcard. Copy whole folders"
        yield about_folder(site, True, what)


def _zipped_in(archive: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    """`zip -r deps.zip deps` keeps the folder itself, and Python looks only at the top of an archive."""
    with zipfile.ZipFile(str(archive)) as opened:
        metadata = [path.parent for path in map(Path, opened.namelist()) if path.match("*.dist-info/METADATA")]
    names = not_installed(metadata, present)
    depths = {len(path.parts) for path in metadata}
    if names and 1 not in depths and str(archive / metadata[0].parent) not in sys.path:
        what = f"{archive} holds {some_of(names)} in {metadata[0].parent}, and not at its top. Zip what is inside that"
        yield about_folder(archive, True, what)


def _prefixes_named_by_the_image(command: str) -> List[Path]:
    """Where its builder meant packages to be found. Those in any other folder may be for a program of its own."""
    prefixes = [folder.parent for folder in folders_in("PATH") if folder.name == "bin"]
    prefixes += filter(is_a_site, import_folders())
    prefixes += [Path(re.sub(r"(/local)?/lib/python3[^/]*(/.*)?$", "", str(one))) for one in folders_in("PYTHONPATH")]
    prefixes += [*folders_in("PYTHONUSERBASE"), *(home / ".local" for home in folders_in("HOME"))]
    for user in pwd.getpwall():
        own = Path(user.pw_dir, ".local")
        # Another user's are stranded too, unless the image starts as root and changes to that user.
        is_another = user.pw_uid != os.getuid() and os.access(f"{own}/lib", os.R_OK)
        if not (is_another and os.getuid() == 0 and target_folders.changes_to(user.pw_name, Path("/"), command)):
            prefixes.append(own)
    readable = [prefix for prefix in dict.fromkeys(prefixes) if os.access(f"{prefix}/.", os.R_OK)]
    return [prefix for prefix in readable if not (prefix / "conda-meta").exists()]


def _of_a_closed_folder(folder: Path, closed: Path, present: Dict[str, Package]) -> Finding:
    """It may hold no more than the build's own tools, unless the runner has looked as root and found packages."""
    what = f"PATH names {folder}, but user {os.getuid()} may not enter {closed}"
    names = not_installed([path for path in _roots_packages() if folder.parent in path.parents], present)
    if names:
        return about_folder(folder, True, f"{what}, which holds {some_of(names)}. Install them for that user")
    return about_folder(folder, False, f"{what}, nor use any package there")


def _closed_above(folder: Path) -> Optional[Path]:
    for above in folder.parents:
        if os.path.isdir(str(above)) and not os.access(str(above), os.X_OK):  # noqa: PTH112
            return above
    return None


def _has_a_python(site: Path, folders: List[Path]) -> bool:
    """Whether the folder is this Python's, or may be another's."""
    if site.resolve() in [folder.resolve() for folder in import_folders()]:
        return True
    if os.access(f"{site.parents[2]}/pyvenv.cfg", os.F_OK):
        return True  # which is examined as an environment of its own
    pythons = [folder / site.parent.name for folder in [*folders, site.parents[2] / "bin"]]
    return any(os.access(str(one), os.X_OK) and not one.samefile(sys.executable) for one in pythons)


def _if_stranded(site: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    """As when a build copies /usr/local from a stage that has another Python, or into Debian's."""
    names = not_installed(site.glob("*.dist-info"), present)
    if names:
        what = (
            f"{site} holds {some_of(names)}, but {sys.executable} does not look there. "
            "Install them with that Python, name the folder in PYTHONPATH, or remove it"
        )
        if any(";" in str(folder) and str(site) in str(folder) for folder in folders_in("PYTHONPATH")):
            what = f"{site} holds {some_of(names)}, but PYTHONPATH has a `;` beside it. Part its folders with `:`"
        yield about_folder(site, True, what)
