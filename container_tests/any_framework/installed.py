"""The installed packages, and which of their requirements are unmet. Python 3.6 has no importlib.metadata."""

import csv
import email
import functools
import importlib.util
import itertools
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Set

from container_tests.any_framework.deleted import losses_among
from container_tests.any_framework.programs import broken_programs
from container_tests.harness.distributions import canonical
from container_tests.harness.metadata_files import folders_in, import_folders, metadata_files, text_of

# dlmatrix sends the first along, as an environment that uv makes has no other. An old Python needs its own.
# pip's comes last, as setuptools no longer imports once pip has been looked for.
_COPIES_OF_PACKAGING = (
    "container_tests._packaging",
    "packaging",
    "setuptools._vendor.packaging",
    "pip._vendor.packaging",
)
_CODE = re.compile(r"\.(py|pyd|so(\.\d+)*)$")


class Package(NamedTuple):
    """An installed distribution, or a module that came with no metadata and so has no version."""

    name: str
    version: str
    requirements: List[str]
    site: Path  # the folder on sys.path that holds it
    files: List[str]  # its Python files and its compiled ones, from that folder
    deleted: Sequence[str] = ()  # the files and folders that it lists, and that have gone
    closed: Sequence[str] = ()  # those that this user may not read
    listed: Sequence[str] = ()  # all of its files, as they were installed
    shrunk: Sequence[str] = ()  # its data files that are smaller than they came
    broken_programs: Mapping[str, str] = {}  # why each cannot start
    hashes: Mapping[str, str] = {}  # of its code, as it was installed
    has_lost_its_record: bool = False  # so nothing says what else has gone

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def is_debians(self) -> bool:
        return is_debians(self.site)

    @property
    def has_unknown_requirements(self) -> bool:
        """Whether it has no metadata, and Debian has not seen to its requirements either."""
        return not (self.version or self.is_debians)

    @property
    def needs(self) -> List[str]:
        """The canonical names of the packages that it brings with it."""
        return [_name_in(text) for text in self.requirements if "extra" not in text]


class Conflict(NamedTuple):
    """A package, with a phrase for each of its requirements that is not met."""

    package: Package
    unmet: List[str]

    def __str__(self) -> str:
        return f"{self.package} requires {', and '.join(self.unmet)}"

    @property
    def wanted(self) -> List[str]:
        """The canonical names of the packages that are missing or out of range."""
        return list(map(_name_in, self.unmet))


def _name_in(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement)[0])


def packages() -> Dict[str, Package]:
    """The packages by canonical name. Of two with one name, the first on the path is the one that is imported."""
    sites = import_folders()
    found: Dict[str, Package] = {}
    claimed: Set[str] = set()
    for site in sites:
        for path in metadata_files(site):
            package = _package_at(path)
            if package:
                found.setdefault(canonical(package.name), package)
                claimed.update(map(_top_name, package.files))
        if is_a_site(site):  # what lies here hides a later folder's package, whether or not it has metadata
            _add_without_metadata(site, claimed, found)
    for site in itertools.filterfalse(is_a_site, sites):
        _add_without_metadata(site, claimed, found)
    return found


def not_installed(metadata: Iterable[Path], present: Iterable[str]) -> List[str]:
    """The canonical names of the packages that have these metadata folders, without those that are `present`."""
    return sorted({canonical(path.name.partition("-")[0]) for path in metadata} - set(present))


def is_found(module: str) -> bool:
    """Whether Python has a top-level module of this name."""
    return module in sys.modules or importlib.util.find_spec(module) is not None


def is_a_site(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def is_debians(site: Path) -> bool:
    return site.match("python3/dist-packages")


def _add_without_metadata(site: Path, claimed: Set[str], found: Dict[str, Package]) -> None:
    for name in sorted(_names_in(site) - claimed):
        files = _files_of(site, name)
        if files and not name.startswith("_"):
            found.setdefault(canonical(name), Package(name, "", [], site, files))


def _names_in(site: Path) -> Set[str]:
    """The modules that are installed in a folder, even if conda, Debian or a clean-up step has left no metadata."""
    if is_a_site(site):
        return {_top_name(path.name) for path in site.iterdir()}
    is_sources = any((site / name).exists() for name in ("pyproject.toml", "setup.py", "container_tests"))
    if site in folders_in("PYTHONPATH") and not is_sources:
        # A lone file there may be a script, which importing would run.
        return {path.parent.name for path in site.glob("*/__init__.py")}
    return set()


def conflicts(present: Dict[str, Package]) -> List[Conflict]:
    """What `pip check` would report, without the need for pip."""
    parse = requirement_class()
    found = []
    for package in present.values():
        phrases = (why_unmet(text, parse, present) for text in package.requirements)
        unmet = [phrase for phrase in phrases if phrase]
        if unmet:
            found.append(Conflict(package, unmet))
    return found


def why_unmet(text: str, parse: Any, present: Dict[str, Package]) -> Optional[str]:
    """What is wrong with one requirement, if anything. `parse` is packaging's Requirement, if there is one."""
    if parse is None:
        return None if ";" in text or _name_in(text) in present else f"{text}, which is not installed"
    try:
        requirement = parse(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            return None
        wanted = f"{requirement.name}{requirement.specifier}"
        other = present.get(canonical(requirement.name))
        if other is None:
            return f"{wanted}, which is not installed"
        if (
            other.version
            and requirement.specifier
            and not requirement.specifier.contains(other.version, prereleases=True)
        ):
            return f"{wanted}, but {other} is installed"
    except ValueError:
        pass  # old packages have requirements and versions that today's rules cannot read
    return None


def requirement_class() -> Any:
    for copy in _COPIES_OF_PACKAGING:
        try:
            return importlib.import_module(f"{copy}.requirements").Requirement
        except Exception:  # a broken copy is found when its package is examined
            continue
    return None


def _package_at(metadata: Path) -> Optional[Package]:
    path = metadata if metadata.suffix == ".egg-info" else metadata.parent  # an egg-info can be one plain file
    fields = email.message_from_string(text_of(metadata))
    if not (fields["Name"] and fields["Version"]):
        return None
    # An egg lists its unconditional requirements first, and the others in [sections].
    of_egg = itertools.takewhile(lambda line: not line.startswith("["), text_of(path / "requires.txt").splitlines())
    requirements = fields.get_all("Requires-Dist") or list(filter(None, of_egg))
    rows = list(csv.reader(filter(None, text_of(path / "RECORD").splitlines())))
    installer = text_of(path / "INSTALLER").strip()
    if installer == "conda":
        # Its RECORD is of the build, from which a recipe may have left files out.
        kept = _files_from_conda(path.parent)
        rows = [row for row in rows if not kept or os.path.normpath(f"{path.parent}/{row[0]}") in kept]
    listed = [row[0] for row in rows]
    code = _code_of(path, fields["Name"], listed)
    package = Package(fields["Name"], fields["Version"], requirements, path.parent, code)
    if package.is_debians:
        return package  # Debian moves files after it has listed them
    sizes = {row[0]: int(row[-1]) if row[-1].isdigit() else 0 for row in rows}
    losses = losses_among(package.site, sizes)
    return package._replace(
        deleted=losses.deleted,
        closed=losses.closed,
        listed=listed,
        shrunk=losses.shrunk,
        has_lost_its_record=not rows and installer in ("pip", "uv"),
        broken_programs=broken_programs(package.site, listed, text_of(path / "WHEEL")),
        hashes={row[0]: row[1] for row in rows if len(row) > 1 and _CODE.search(row[0])},
    )


@functools.lru_cache(maxsize=None)
def _files_from_conda(site: Path) -> Set[str]:
    """All that conda has installed in this folder's environment."""
    prefix = Path(os.path.normpath(f"{site}/../../.."))
    records = [json.loads(text_of(record) or "{}") for record in prefix.glob("conda-meta/*.json")]
    return {f"{prefix}/{file}" for record in records for file in record.get("files", [])}


def _code_of(metadata: Path, name: str, listed: List[str]) -> List[str]:
    """A package's code, among the files of its RECORD. An egg has no RECORD, nor has much of conda and Debian."""
    files = [file for file in listed if _CODE.search(file) and not file.startswith(("..", "/", "__editable__"))]
    is_editable = not files and any(file.endswith(".pth") for file in listed)
    if listed and not is_editable:
        return files
    for top in text_of(metadata / "top_level.txt").split() or [canonical(name).replace("-", "_")]:
        files += _files_of(metadata.parent, top) or _files_elsewhere(top)
    return files


def _files_of(site: Path, top: str) -> List[str]:
    """The code of a top-level module, as it lies on the disk."""
    if not top.isidentifier():
        return []
    paths = [str(path) for path in site.glob(f"{top}.*") if path.is_file()]
    for folder, _, names in os.walk(str(site / top)):
        paths += [f"{folder}/{name}" for name in names]
    return sorted(path[len(str(site)) + 1 :] for path in paths if _CODE.search(path))


def _files_elsewhere(top: str) -> List[str]:
    """The file that stands for a module whose code is in another folder, as after `pip install -e`."""
    if top.isidentifier() and top not in sys.modules:
        spec = importlib.util.find_spec(top)
        if spec and spec.has_location:
            return [f"{top}/__init__.py"]
    return []


def _top_name(file: str) -> str:
    return file.partition("/")[0].partition(".")[0]
