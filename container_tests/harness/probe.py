"""probe.py MODULE...: prints this interpreter's packages, and how the named modules were built. It imports none.

It runs on Python 3.5, so that an image which is too old for the other scripts can be named as such.
"""

import importlib.util
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Tuple

from container_tests.harness.metadata_files import import_folders, metadata_files

# Where a framework notes its own build: the file, what gives the CUDA version, and what marks a build without CUDA.
_BUILD_NOTES = [
    ("version.py", r"(?m)^cuda\b.*= *['\"](\d+\.\d+)", r"(?m)^cuda\b.*= *None"),
    ("python/platform/build_info.py", r"cuda_version(?:_number)?\W+(\d+\.\d+)", r"is_cuda_build\W+False"),
]


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def distributions() -> Iterator[Tuple[str, str, Path]]:
    """The name, version and metadata file of each, in the order in which an import would find them."""
    for entry in import_folders():
        for path in metadata_files(entry):
            text = text_of(path)
            name = re.search(r"(?m)^Name: *(\S+)", text)
            version = re.search(r"(?m)^Version: *(\S+)", text)
            if name and version:
                yield re.sub(r"[-_.]+", "-", name.group(1)).lower(), version.group(1), path


def provides(metadata: Path, module: str) -> bool:
    """Whether the distribution installed the module itself, and not just a plug-in below it."""
    record = text_of(metadata.with_name("RECORD"))
    if record:
        return "\n" + module + "/__init__.py," in "\n" + record
    return module in text_of(metadata.with_name("top_level.txt")).split()


def modules_of(metadata: Path) -> List[str]:
    """The distribution's outermost modules. Below a namespace, which others share, those are as in google.protobuf."""
    record = text_of(metadata.with_name("RECORD"))
    if not record:
        return text_of(metadata.with_name("top_level.txt")).split()
    paths = set()
    for path in re.findall(r"(?m)^([\w/]+)\.(?:py|(?:[\w-]+\.)?so),", record):
        paths.add(path[: -len("/__init__")] if path.endswith("/__init__") else path)
    outermost = []  # type: List[str]
    for path in sorted(paths):  # which puts a package just before all that is in it
        if not (outermost and path.startswith(outermost[-1] + "/")):
            outermost.append(path)
    return [path.replace("/", ".") for path in outermost]


def own_cuda(folder: Path) -> Optional[str]:
    """The CUDA that the package in this folder was built with. Empty for none, and None if it does not say."""
    for file, with_cuda, without_cuda in _BUILD_NOTES:
        text = text_of(folder / file)
        if re.search(without_cuda, text):
            return ""
        match = re.search(with_cuda, text)
        if match:
            return match.group(1)
    return None


def toolkit_cuda(packages: Dict[str, str]) -> Optional[str]:
    """The CUDA that is installed, whichever package uses it."""
    toolkit = os.path.realpath("/usr/local/cuda").partition("cuda-")[2]
    from_wheels = [version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime")]
    versions = [os.environ.get("CUDA_VERSION", ""), toolkit, *from_wheels]
    if os.environ.get("DLMATRIX_JOB_OWN_CUDA"):
        versions = [*from_wheels, *versions]
    for version in versions:
        match = re.match(r"\d+\.\d+", version)
        if match:
            return match.group()
    return None


def is_shadowed(module: str, origin: Path) -> bool:
    """Whether the working folder has another package of that name, as a checkout that was left behind does."""
    here = Path(module, "__init__.py")
    return os.access(str(here), os.R_OK) and here.resolve() != origin.resolve()


def finds_ca_bundle() -> Optional[bool]:
    """Whether the public authorities' certificates are where this Python looks for them. None with no OpenSSL."""
    try:
        import ssl
    except ImportError:
        return None
    # With these, httpx, requests and pip look nowhere else.
    named = map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    if not all(is_a_bundle([Path(path)]) for path in named if path):
        return False
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    if paths.capath and os.access(paths.capath, os.R_OK):
        files += Path(paths.capath).glob("*.0")
    return is_a_bundle(files)


def is_a_bundle(files: List[Path]) -> bool:
    """The usual one has over a hundred certificates. A company's own, written in its place, has a few."""
    return sum(text_of(file).count("BEGIN CERTIFICATE") for file in files) >= 20


def main() -> None:
    installed = list(distributions())
    packages = {name: version for name, version, _ in reversed(installed)}
    providers, cuda, origins = {}, {}, {}
    for module in sys.argv[1:]:
        spec = importlib.util.find_spec(module)
        if spec and spec.origin and spec.submodule_search_locations:
            providers[module] = [name for name, _, metadata in installed if provides(metadata, module)]
            cuda[module] = own_cuda(Path(spec.origin).parent)
            origins[module] = Path(spec.origin)
    found = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "packages": dict(sorted(packages.items())),
        "providers": providers,
        "built_with": cuda,
        "toolkit": toolkit_cuda(packages),
        "shadowed": [module for module, origin in origins.items() if is_shadowed(module, origin)],
    }  # type: Dict[str, object]
    if os.environ.get("DLMATRIX_JOB_WHOLE_IMAGE"):
        found["modules"] = {module: name for name, _, path in reversed(installed) for module in modules_of(path)}
        found["finds_ca_bundle"] = finds_ca_bundle()
    print("dlmatrix python", json.dumps(found))


if __name__ == "__main__":
    main()
