"""One lock for all that goes on top of this interpreter. uv makes it, and is told here what has to stay."""

import re
import shutil
from typing import Dict, List, Mapping, Sequence, Set, Tuple

from .cache import digest
from .distributions import Distribution, canonical, file_hash
from .floors import FloorFinder, name_of, requiring_only
from .install_request import Base, Packages
from .lock import Lock, Locked
from .pip_config import names_a_source
from .stubs import stub_requirements
from .uv_commands import NO_SOLUTION, Problem, Uv, packages_named_in, say

_NO_SUCH_PACKAGE = re.compile(r"not found in|no versions? of|no (usable )?wheels")
_BUILT_FOR_ONE_TORCH = ("torchvision", "torchaudio")


class Locker:
    """Resolves the packages beside those that are `present`.

    The cell's own wheels are resolved anew with the packages, as they would be by hand. In an image, or in the user's
    own environment, each package stays as it is unless it is in the way. The framework stays in both.
    """

    def __init__(self, uv: Uv, packages: Packages, base: Base, present: Mapping[str, Distribution]) -> None:
        self.copied_wheels: Dict[str, str] = {}  # the user's own path of each wheel in the cache
        self.floors: Dict[str, str] = {}  # the version of each dependency that was lowered
        self.required: Set[str] = set()  # every package of the resolution, with those that stay as they are
        self._uv = uv
        self._packages = packages
        self._resolves_anew = bool(base.cell_environment)
        self._present = {name: found for name, found in present.items() if found.has_valid_version}
        self._held = {*base.framework, *base.held} & set(self._present)
        self._sources = [*map(self._requirement_for, packages.paths), *packages.requirements]
        self._framework: List[str] = []
        # What is kept if it can be: a line of requirements or of constraints, by its package.
        self._required: Dict[str, str] = {}
        self._constrained: Dict[str, str] = {}
        if self._resolves_anew:
            self._stubs = stub_requirements([self._present[name] for name in self._held], uv.cache)
            self._keep_cell_wheels(base.cell_wheels, base.hides_unrequired)
        else:
            self._stubs = stub_requirements([found.needing_nothing() for found in self._present.values()], uv.cache)
            kept = set(self._stubs) - self._held - set(packages.with_sources)
            self._constrained = {name: self._stubs[name] for name in kept}
        self._released: Set[str] = set()
        self._locked: Dict[str, List[str]] = {}
        for line in packages.locked:
            if name_of(line) not in self._held:
                self._locked.setdefault(name_of(line), []).append(line)
        for name, lines in self._locked.items():
            self._required.pop(name, None)
            self._constrained[name] = "\n".join(line for line in lines if " @ " not in line)

    def lock(self, build_options: Sequence[str]) -> Lock:
        """The lock, without the packages that stay as they are."""
        lock = self._at_floors(build_options) if self._packages.floored else self._loosening(build_options)
        lock = self._with_torchs_own_build(lock, build_options)
        self._warn_of_unlocked(lock)
        self.required = set(lock)
        replaced = [name for name in self._held if name in lock and not self._is_stub(lock[name])]
        if replaced:
            name = replaced[0]
            said = "Because the project's settings replace {} {}".format(name, self._present[name].version)
            raise Problem("conflict", said + ", which is held.")
        for name, allowed in self._packages.hashes.items():
            if name in lock and not self._is_stub(lock[name]) and set(allowed).isdisjoint(lock[name].hashes):
                raise Problem("other", "No file of {} has a hash that the requirements file allows.".format(name))
        return {name: package for name, package in lock.items() if not self._stays(package)}

    def _keep_cell_wheels(self, wheels: Sequence[str], only_as_bounds: bool) -> None:
        for line in wheels:
            name_and_extras = re.split(r"(?<=[\w\]]) *(?=[<>=!~@;(]|$)", line)[0]
            name = canonical(name_and_extras.partition("[")[0])
            if name in self._held:
                # With no name, as uv would then settle what it needs before what the project does.
                extras = "".join(name_and_extras.partition("[")[1:])
                self._framework.append(self._stubs[name].partition(" @ ")[2] + extras)
            elif re.match(r"[^;]*(==|@)", line) and not only_as_bounds:
                self._required[name] = line
            else:
                # As a requirement, a bare `numpy` would go back to its first release under --resolution lowest.
                self._constrained[name] = name + line[len(name_and_extras) :]

    def _requirement_for(self, path: str) -> str:
        local = self._uv.here(path)
        if local.suffix == ".whl":
            # uv keeps a copy of each new file that it reads, so the same wheel has to be the same file.
            key = digest([local.name, file_hash(local)])
            entry = self._uv.cache.entry("layers", key, local.name, lambda entry: shutil.copy(str(local), str(entry)))
            local = entry / local.name
            self.copied_wheels[str(local)] = path
        return local.as_uri() + self._packages.paths[path]

    def _at_floors(self, options: Sequence[str]) -> Lock:
        held = [self._present[name] for name in sorted(self._held)]
        if not self._resolves_anew:
            held = [requiring_only(one, self._packages.floored) for one in held]
        try:
            self.floors = FloorFinder(self._uv, self._packages, held, options).versions()
            for name in self.floors:
                self._required.pop(name, None)
                self._constrained.pop(name, None)
            return self._loosening(options)
        except Problem as problem:
            if NO_SOLUTION not in str(problem):
                raise
            # A conflict that has nothing to do with the floors is told as in any other cell.
            self.floors = {}
            self._loosening(options)
            raise Problem("floors", str(problem)) from None

    def _warn_of_unlocked(self, lock: Lock) -> None:
        moved = []
        for name in sorted(self._released & set(self._locked) & set(lock)):
            versions = [version for _, version in _versions_in(self._locked[name])]
            if lock[name].version not in versions:
                moved.append("{} {} (locked at {})".format(name, lock[name].version, " or ".join(versions)))
        if moved:
            self._uv.warnings.append(
                "The cell's framework or the project's requirements rule out what the lock file has of some packages, "
                "so the checks ran with {}.".format(", ".join(moved))
            )

    def _loosening(self, options: Sequence[str]) -> Lock:
        """Tries again for as long as uv blames something that may give way."""
        while True:
            try:
                return self._try(options)
            except Problem as problem:
                in_the_way = self._in_the_way(problem)
                self._released |= in_the_way
                say("Trying again, without holding {}.".format(", ".join(sorted(in_the_way))))

    def _try(self, options: Sequence[str], more_constraints: Sequence[str] = ()) -> Lock:
        uv, packages = self._uv, self._packages

        def kept(lines: Mapping[str, str]) -> List[str]:
            return [line for name, line in sorted(lines.items()) if name not in self._released]

        constraints = [*packages.constraints, *more_constraints, *kept(self._constrained)]
        constraints += [self._stubs[name] for name in sorted(self._held)]
        constraints += ["{}=={}".format(*floor) for floor in sorted(self.floors.items())]
        locked = [line for lines in self._locked.values() for line in lines]
        arguments = [uv.write("requirements.txt", [*self._sources, *kept(self._required)])]
        arguments += [str(uv.here(path)) for path in packages.requirement_files]
        arguments += [uv.write("framework.txt", self._framework)]
        arguments += ["--group={}:{}".format(uv.root / "pyproject.toml", name) for name in packages.groups]
        arguments += uv.list_option("--constraints", constraints)
        arguments += uv.list_option("--overrides", [*packages.overrides, *(line for line in locked if " @ " in line)])
        arguments += uv.list_option("--excludes")
        preferred = [(name, version) for name, version in _versions_in(locked) if name in self._released]
        if not self._resolves_anew:
            preferred += [(name, self._present[name].version) for name in self._released - set(self._locked)]
        tables = [Locked('name = "{}"\nversion = "{}"'.format(*pair)) for pair in preferred]
        return uv.lock([*arguments, *options], tables)

    def _in_the_way(self, problem: Problem) -> Set[str]:
        """The packages that may give way for another try. Raises if no other try can help."""
        said = str(problem)
        kept = {*self._required, *self._constrained} - self._released
        if problem.kind == "build" and kept and not self._is_own_build(said):
            return kept  # they may have led uv back to a release that is too old to build
        if NO_SOLUTION not in said and "conflicting URLs" not in said:
            raise problem
        named = packages_named_in(said)
        if named & kept:
            return named & kept
        if named.isdisjoint(self._held) and _NO_SUCH_PACKAGE.search(said):
            raise problem
        versions = ["{}=={}".format(name, self._present[name].version) for name in sorted(named & self._held)]
        raise Problem("conflict", said + "".join(" The cell holds {}.".format(version) for version in versions))

    def _is_own_build(self, said: str) -> bool:
        return bool(re.search(r"Failed to build `([\w.-]+ @ )?file://", said))

    def _with_torchs_own_build(self, lock: Lock, options: Sequence[str]) -> Lock:
        """Takes torchvision and torchaudio in the build that torch has, such as +cpu, since no other loads."""
        build = self._present["torch"].version.partition("+")[2] if "torch" in self._present else ""
        others = [lock[name] for name in _BUILT_FOR_ONE_TORCH if name in lock and lock[name].is_from_an_index]
        others = [package for package in others if package.version.partition("+")[2] != build]
        if not (others and re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", build)) or "UV_TORCH_BACKEND" in self._uv.environ:
            return lock
        pins = ["{}=={}+{}".format(package.name, package.version.partition("+")[0], build) for package in others]
        tries = [(options, pins)]
        if not names_a_source(self._uv.environ, self._uv.root):
            tries.append(([*options, "--torch-backend=" + build], []))
        for more_options, constraints in tries:
            try:
                return self._try(more_options, constraints)
            except Problem:
                continue
        self._uv.warnings.append(
            "The index has no {}, so another build was installed, which may not load beside this torch. "
            "Add the index that torch came from to your uv or pip settings.".format(" and no ".join(pins))
        )
        return lock

    def _is_stub(self, package: Locked) -> bool:
        path = package.local_path
        return path is not None and self._stubs.get(package.name, "").endswith(path.as_uri())

    def _stays(self, package: Locked) -> bool:
        if package.name in self._present and not self._resolves_anew and package.is_from_an_index:
            is_chosen = package.name in {*self._released, *self.floors, *self._locked}
            return is_chosen and package.version == self._present[package.name].version
        return self._is_stub(package)


def _versions_in(pins: Sequence[str]) -> List[Tuple[str, str]]:
    """The package and the version of each pin that is not a URL."""
    found = [re.match(r"([\w.-]+)==([^\s;]+)", pin) for pin in pins]
    return [(canonical(pin.group(1)), pin.group(2)) for pin in found if pin]
