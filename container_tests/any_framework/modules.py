"""Which of a package's files are modules that its users import, and which are compiled."""

import mmap
import os
import re
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Collection, Dict, List, NamedTuple, Optional, Set

from container_tests.any_framework.installed import Conflict, Package, is_a_site
from container_tests.harness.distributions import canonical

_MOST_MEMBERS = 100  # Transformers has thousands
_TESTS = re.compile(r"(^|/)(tests?|test_\w+|conftest)[/.]")
# Some packages install these beside their real modules, by mistake. Many are scripts, which importing would run.
_STRAYS = {
    *("benchmark", "benchmarks", "bin", "build", "demo", "demos", "doc", "docs", "example", "examples", "include"),
    *("noxfile", "samples", "scripts", "setup", "share", "sitecustomize", "testing", "tools", "usercustomize"),
}
# These packages import next to nothing until they are used. Each module here is what all use of its package goes
# through, if the module beside it is installed.
_LOADED_ON_USE = {
    "PIL.Image": "PIL",
    "diffusers.pipelines.pipeline_utils": "torch",
    "lxml.etree": "lxml",
    "oscrypto.asymmetric": "oscrypto",
    "pylibdmtx.pylibdmtx": "pylibdmtx",
    "pyzbar.pyzbar": "pyzbar",
    "transformers.modeling_tf_utils": "tensorflow",
    "transformers.modeling_utils": "torch",
    "wand.api": "wand",
}


class Module(NamedTuple):
    """What one process examines."""

    package: Package
    name: str  # empty for a package that holds only libraries
    on_use: List[str]  # the modules below it without which it is of no use
    parts: List[str]  # those that hold or may want compiled modules, as SciPy imports none of them by itself
    members: List[str]  # its other public ones, to see whether they do without a lost file or a requirement
    compiled: List[str]  # from the package's folder

    @property
    def imports(self) -> List[str]:
        return [self.name, *self.on_use, *self.parts, *self.members] if self.name else []

    @property
    def is_namesake(self) -> bool:
        """Whether it has its package's name, or that name without the "py", as jnius has pyjnius's."""
        name = canonical(self.package.name)
        return canonical(self.name) in (name, re.sub(r"^py(thon)?-?|-py(thon)?$", "", name))


def modules_of(present: Dict[str, Package], conflicts: Collection[Conflict] = ()) -> List[Module]:
    """The modules of all the packages. Each compiled file goes with the module that it lies in, or with the first."""
    foreign = _folders_of_another_python(present.values())
    present = {key: package for key, package in present.items() if package.site not in foreign}
    names = {key: importable(package) for key, package in present.items()}
    every_name = {name for some in names.values() for name in some}
    in_conflict = {conflict.package.name for conflict in conflicts}
    found = []
    for key, package in present.items():
        compiled: Dict[str, List[str]] = {name: [] for name in names[key]}
        for file in compiled_files(package):
            holders = [name for name in names[key] if file.replace("/", ".").startswith(f"{name}.")]
            compiled.setdefault([*holders, *names[key], ""][0], []).append(file)
        missing = missing_extensions(package)
        for name, files in compiled.items():
            parts = _subpackages(name, [*files, *missing])
            if name and missing:  # to see whether the package does without them
                parts.update(one for one in _submodules(package, name) if one.rpartition(".")[0] == name)
            on_use = _on_use(package, name, every_name)
            parts -= set(on_use)
            members = []
            if name and (package.deleted or package.name in in_conflict or is_copied_in(package)):
                members = [one for one in _submodules(package, name) if one not in parts and one not in on_use]
            found.append(Module(package, name, on_use, sorted(parts), members[:_MOST_MEMBERS], files))
    return found


def is_copied_in(package: Package) -> bool:
    """Whether it lies among the installed packages with no metadata, so that its requirements are unknown."""
    return package.has_unknown_requirements and is_a_site(package.site)


def importable(package: Package) -> List[str]:
    """The package's outermost modules: the public ones, if it has any. In a namespace, that is `google.protobuf`."""
    files = set(package.files)
    names = set()
    for file in files:
        parts = _module_path(file)
        if parts is None or _TESTS.search(file):
            continue
        depth = 1
        while depth < len(parts) and "/".join([*parts[:depth], "__init__.py"]) not in files:
            depth += 1
        if depth == len(parts) and file.endswith(".so") and not _is_python_module(package.site / file):
            continue
        name = ".".join(parts[:depth])
        if _STRAYS.isdisjoint(parts[:depth]) or canonical(name) == canonical(package.name):
            names.add(name)
    public = [name for name in names if not _is_private(name)]
    return sorted(public or (name for name in names if "__" not in name))


def compiled_files(package: Package) -> List[str]:
    """The package's libraries and compiled modules, but for its tests', and those that are for another Python."""
    found = []
    for file in package.files:
        if file.endswith((".py", ".pyd")) or _TESTS.search(file) or not os.access(str(package.site / file), os.R_OK):
            continue
        if ".cpython-" not in file or file.endswith(EXTENSION_SUFFIXES[0]):
            found.append(file)
    return found


def extensions_of(package: Package) -> List[str]:
    return [file for file in package.files if file.endswith(".so") and is_extension(file) and not _TESTS.search(file)]


def missing_extensions(package: Package) -> List[str]:
    """The package's compiled modules that this Python cannot find, as they were deleted or are for another."""
    return [file for file in extensions_of(package) if file in package.deleted] + for_another_python(package)


def for_another_python(package: Package) -> List[str]:
    """The package's compiled modules, if none of them is for this Python and this platform."""
    tagged = [file for file in package.files if re.fullmatch(r"[\w/]+\.cpython-[^/]+\.so", file)]
    if package.is_debians or any(file.endswith(EXTENSION_SUFFIXES[0]) for file in tagged):
        return []
    is_for_windows = not any(file.endswith(".so") for file in package.files)
    return [file for file in package.files if file.endswith(".pyd")] if is_for_windows else tagged


def is_extension(file: str) -> bool:
    """Whether a compiled file is named as Python's and torch's extensions are, and not as a library."""
    parts = _module_path(file)
    return parts is not None and not re.fullmatch(r"lib\w*\.so", file.rpartition("/")[2])


def _folders_of_another_python(packages: Collection[Package]) -> Set[Path]:
    """Debian shows its own Python's packages to any other that is installed beside it, as in TensorFlow's images."""
    some, ours = set(), set()
    for package in packages:
        if package.is_debians:
            if any(".cpython-" in file for file in package.files):
                some.add(package.site)
            if any(file.endswith(EXTENSION_SUFFIXES[0]) for file in package.files):
                ours.add(package.site)
    return some - ours


def _module_path(file: str) -> Optional[List[str]]:
    """The parts of the name by which Python would import the file. `numpy.libs/` and `libz.so.1` have none."""
    *folders, last = file.split("/")
    stem, dot, suffix = last.partition(".")
    parts = folders if stem == "__init__" else [*folders, stem]
    if parts and dot + suffix in (".py", *EXTENSION_SUFFIXES) and all(map(str.isidentifier, parts)):
        return parts
    return None


def _is_python_module(path: Path) -> bool:
    """A bare `.so` may be a library or a module. Only a module has the function that Python calls."""
    if len(path.suffixes) > 1:
        return True
    if path.name.startswith("lib") and path.parent.name in ("lib", "lib64"):
        return False  # these can be gigabytes to read
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents.find(f"PyInit_{path.stem}".encode()) >= 0
    except (OSError, ValueError):
        return False


def _is_private(name: str) -> bool:
    return name.startswith("_") or "._" in name


def _on_use(package: Package, name: str, every_name: Set[str]) -> List[str]:
    found = []
    for module, companion in _LOADED_ON_USE.items():
        if not module.startswith(f"{name}.") or companion not in every_name:
            continue
        # With any suffix, as one that is compiled for another Python is the very fault to find.
        if any(file.partition(".")[0] == module.replace(".", "/") for file in package.files):
            found.append(module)
    # With no metadata, only an import can tell that its requirements were left behind.
    if package.has_unknown_requirements and f"{name}/core.py" in package.files:
        found.append(f"{name}.core")
    return found


def _subpackages(name: str, compiled: List[str]) -> Set[str]:
    found = set()
    for file in filter(is_extension, compiled):
        folder = file.rpartition("/")[0].replace("/", ".")
        public = folder.partition("._")[0]
        if public.startswith(f"{name}."):
            found.add(public)
    return found


def _submodules(package: Package, name: str) -> List[str]:
    """The public modules below this one, the outermost first. Compiled ones count even if they have been deleted."""
    folder = name.replace(".", "/")
    found = set()
    for file in package.files:
        inner = re.fullmatch(rf"({folder}(/[A-Za-z]\w*)+)(/__init__\.py|\.py|\.(cp|abi3).*)", file)
        if not inner or _TESTS.search(file) or not _STRAYS.isdisjoint(inner.group(1)[len(folder) :].split("/")):
            continue
        is_deleted = any(file == path or file.startswith(f"{path}/") for path in package.deleted)
        if not (is_deleted and file.endswith(".py")):
            found.add(inner.group(1).replace("/", "."))
    return sorted(found, key=lambda module: (module.count("."), module))
