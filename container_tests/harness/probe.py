"""Prints this interpreter's packages from their metadata. Python 3.6 has no importlib.metadata."""

import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Dict, Iterator, Optional


def metadata_files() -> Iterator[Path]:
    for entry in map(Path, sys.path):
        if entry.is_dir():
            for pattern in ("*.dist-info/METADATA", "*.egg-info/PKG-INFO", "EGG-INFO/PKG-INFO", "*.egg-info"):
                yield from (path for path in sorted(entry.glob(pattern)) if path.is_file())


def installed_packages() -> Dict[str, str]:
    packages: Dict[str, str] = {}
    for path in metadata_files():
        text = path.read_text(encoding="utf-8", errors="replace")
        name, version = (re.search(rf"^{field}: *(\S+)", text, re.MULTILINE) for field in ("Name", "Version"))
        if name and version:
            # The first on the path is the one that an import finds.
            packages.setdefault(re.sub(r"[-_.]+", "-", name.group(1)).lower(), version.group(1))
    return packages


def cuda_version(packages: Dict[str, str]) -> Optional[str]:
    from_wheels = [version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime")]
    toolkit = os.path.realpath("/usr/local/cuda").partition("cuda-")[2]
    for version in [*from_wheels, os.environ.get("CUDA_VERSION", ""), toolkit]:
        match = re.match(r"\d+\.\d+", version)
        if match:
            return match.group()
    return None


def main() -> None:
    packages = installed_packages()
    found = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "packages": packages,
        "cuda": cuda_version(packages),
    }
    print("dlmatrix python", json.dumps(found))


if __name__ == "__main__":
    main()
