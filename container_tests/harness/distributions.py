"""What is installed in some folders."""

import hashlib
import os
import re
import sys
import zipfile
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional

from .metadata_files import import_folders, metadata_files

_VERSION = re.compile(r"(\d+!)?\d+(\.\d+)*([-.]?(a|b|rc|post|dev)\d*)*(\+[a-zA-Z0-9]+([._-][a-zA-Z0-9]+)*)?")
_ABOUT_EXTRAS = re.compile(r"Provides-Extra:|Requires-Dist:.*\bextra *==")


class Distribution(NamedTuple):
    """A package, as its metadata describes it."""

    name: str
    version: str
    headers: List[str]

    @property
    def has_valid_version(self) -> bool:
        """Some of a Linux distribution's packages do not, and uv refuses to work beside those."""
        return bool(_VERSION.fullmatch(self.version))

    @property
    def extras(self) -> List[str]:
        return [
            canonical(line.partition(":")[2].strip()) for line in self.headers if line.startswith("Provides-Extra:")
        ]

    @property
    def stem(self) -> str:
        return "{}-{}".format(self.name.replace("-", "_"), self.version.replace("-", "."))

    @property
    def stub_metadata(self) -> str:
        lines = ["Metadata-Version: 2.1", "Name: " + self.name, "Version: " + self.version]
        lines += [line for line in self.headers if line.startswith(("Provides-Extra:", "Requires-Dist:"))]
        return "\n".join(lines) + "\n"

    def needing_nothing(self) -> "Distribution":
        """The package with only what its extras require, so that uv leaves alone what an image overrode."""
        return self._replace(headers=list(filter(_ABOUT_EXTRAS.match, self.headers)))


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def from_metadata(text: str) -> Optional[Distribution]:
    head = text.replace("\r\n", "\n").partition("\n\n")[0]
    name = re.search(r"(?m)^Name: *(\S+)", head)
    version = re.search(r"(?m)^Version: *(\S+)", head)
    if not (name and version):
        return None
    return Distribution(canonical(name.group(1)), version.group(1), head.splitlines())


def in_wheel(path: str) -> Optional[Distribution]:
    with zipfile.ZipFile(path) as wheel:
        for name in wheel.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                return from_metadata(wheel.read(name).decode(errors="replace"))
    return None


def installed_in(folders: Iterable[Path]) -> Dict[str, Distribution]:
    """The distributions by name. Of two with one name, an import finds the first."""
    found: Dict[str, Distribution] = {}
    for folder in filter(os.path.isdir, folders):
        for path in metadata_files(folder):
            distribution = from_metadata(path.read_text(encoding="utf-8", errors="replace"))
            if distribution:
                found.setdefault(distribution.name, distribution)
    return found


def own_site_folders() -> List[Path]:
    """Where this interpreter's own packages are."""
    return [folder for folder in import_folders() if folder.name.endswith(("site-packages", "dist-packages"))]


def site_folder(prefix: Path) -> Path:
    """Where the packages of a layer or a virtual environment are."""
    return prefix / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"


def file_hash(path: Path) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(2**20), b""):
            found.update(block)
    return found.hexdigest()
