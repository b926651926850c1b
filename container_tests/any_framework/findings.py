"""From how each module fared to what fails `health`, and what is a warning."""

import re
from pathlib import Path
from typing import Collection, Dict, List, Mapping, NamedTuple, Optional, Sequence

from container_tests.any_framework import causes, late_needs
from container_tests.any_framework.importing import Outcome
from container_tests.any_framework.installed import Conflict, Package
from container_tests.any_framework.modules import for_another_python, is_copied_in, is_extension, missing_extensions
from container_tests.harness.distributions import canonical

_LONGEST_ERROR = 400
_MOST_NAMES = 3
# As they are published, these have compiled modules for libraries that few people install.
_WITH_OPTIONAL_PARTS = ("numba", "torch")
_FRAME = re.compile(r'File "(/[^"]+)", line')


class Finding(NamedTuple):
    """Something that is wrong with a package."""

    package: Package
    is_fault: bool  # or else a warning
    what: str
    error: str = ""
    output: str = ""

    def __str__(self) -> str:
        return f"{self.what}: {self.error}" if self.error else self.what


class Report(NamedTuple):
    """Findings as sentences, and the facts that `compare` needs."""

    faults: List[str]
    warnings: List[str]
    imports: Mapping[str, bool] = {}
    lost_files: Mapping[str, List[str]] = {}
    versions: Mapping[str, str] = {}

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Report":
        """Also prints the faults' tracebacks, for the log."""
        faults = [finding for finding in findings if finding.is_fault]
        for output in {fault.error: fault.output for fault in faults}.values():
            print(output)
        return cls(_sentences(faults), _sentences([one for one in findings if not one.is_fault]))

    def joined_with(self, other: "Report") -> "Report":
        return Report(
            self.faults + other.faults,
            self.warnings + other.warnings,
            {**self.imports, **other.imports},
            {**self.lost_files, **other.lost_files},
            {**self.versions, **other.versions},
        )


def about_folder(folder: Path, is_fault: bool, what: str) -> Finding:
    """A finding that concerns no one package."""
    return Finding(Package(str(folder), "", [], folder, []), is_fault, what)


class Stack(NamedTuple):
    """What is known of all the packages."""

    conflicts: Dict[str, Conflict]  # by the package's name
    shipped: Collection[str]  # the canonical names of those that the image promises
    modules: Dict[str, str]  # with the canonical name of each one's package
    names: Collection[str]  # that an error may call a package by
    brought: Collection[str]  # the canonical names of those that another requires


def findings_of(outcomes: Sequence[Outcome], conflicts: Sequence[Conflict], shipped: Collection[str]) -> List[Finding]:
    """All that is wrong, package by package."""
    by_package: Dict[str, List[Outcome]] = {conflict.package.name: [] for conflict in conflicts}
    for outcome in outcomes:
        by_package.setdefault(outcome.module.package.name, []).append(outcome)
    modules = {outcome.module.name: canonical(outcome.module.package.name) for outcome in outcomes}
    names = set(map(canonical, [*by_package, *modules]))
    brought = {name for outcome in outcomes for name in outcome.module.package.needs}
    stack = Stack({conflict.package.name: conflict for conflict in conflicts}, shipped, modules, names, brought)
    found = []
    for name, own in sorted(by_package.items()):
        some = _of_imports(own, stack)
        if not any(finding.is_fault for finding in some):
            some += _of_files(own)
        conflict = stack.conflicts.get(name)
        if conflict and not any(finding.is_fault for finding in some):
            some.append(_of_a_conflict(conflict, stack))
        found += some
    return found


def _of_a_conflict(conflict: Conflict, stack: Stack) -> Finding:
    """For one that has broken no import. A function may still import the package that is missing."""
    absent = set(conflict.wanted) - set(stack.modules.values())
    needed = late_needs.required_and_imported(conflict.package, absent)
    if needed:
        return Finding(conflict.package, True, "{}. Its {} imports {}. Install that".format(conflict, *needed))
    return Finding(conflict.package, False, str(conflict))


def _sentences(findings: Sequence[Finding]) -> List[str]:
    """One for each error, as a broken package takes with it all that import it. It names the one at the root."""
    alike: Dict[str, List[Finding]] = {}
    for finding in findings:
        alike.setdefault(finding.error or finding.what, []).append(finding)
    found = []
    for group in alike.values():
        root = min(group, key=_distance_from_error)
        others = sorted({finding.package.name for finding in group} - {root.package.name})
        sentence = str(root).rstrip(".")
        if others:
            sentence += f"; the same goes for {some_of(others)}"
        found.append(f"{sentence}.")
    return found


def _of_imports(outcomes: Sequence[Outcome], stack: Stack) -> List[Finding]:
    """A fault, for the first import that shows one. Or else a warning, if the package is of no use."""
    needed = _failures_that_leave_nothing(outcomes)
    warnings = []
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.module.is_namesake):
        package = outcome.module.package
        for name, errors in outcome.imports.items():
            if not errors:
                continue
            cause = None
            if not causes.wants_hardware(errors, outcome.output):
                # A member may be a backend for a library that few people install.
                cause = None if name in outcome.module.members else causes.never_innocent(errors)
                cause = cause or _lacks_what_it_came_with(package, errors, stack)
                if name in needed:
                    cause = cause or _why_it_should_import(package, errors, stack)
            if cause:
                what = f"{_introduction(package, stack)}`import {name}` fails"
                return [Finding(package, True, what, in_one_line(cause), outcome.output)]
            # One that came with another is that one's affair. TensorFlow 2.12 brings a JAX that has no jaxlib.
            if name in needed and canonical(package.name) not in stack.brought:
                what = f"{package}: `import {name}` fails"
                warnings.append(Finding(package, False, what, in_one_line(errors[0]), outcome.output))
        notice = causes.survived(outcome.output)
        if notice:
            what = f"{_introduction(package, stack)}`import {outcome.module.name}` says"
            return [Finding(package, True, what, in_one_line(notice), outcome.output)]
    return warnings[:1]


def _failures_that_leave_nothing(outcomes: Sequence[Outcome]) -> List[str]:
    """The failed imports that make the package useless: of the module that has its name, or else of all of them."""
    main = [outcome for outcome in outcomes if outcome.module.is_namesake] or outcomes
    failed = []
    for outcome in main:
        names = [name for name in [outcome.module.name, *outcome.module.on_use] if outcome.imports.get(name)]
        if is_copied_in(outcome.module.package):
            names += _most_that_fail_alike(outcome)
        if not names:
            return []
        failed += names
    return failed


def _most_that_fail_alike(outcome: Outcome) -> List[str]:
    """Its members, if over half of them lack one module. Backends would each lack their own."""
    members = outcome.module.members
    by_error: Dict[str, List[str]] = {}
    for name in members:
        for error in outcome.imports.get(name, [])[:1]:
            by_error.setdefault(error, []).append(name)
    return next((names for names in by_error.values() if len(names) > max(1, len(members) / 2)), [])


def _lacks_what_it_came_with(package: Package, errors: List[str], stack: Stack) -> Optional[str]:
    """The cause, if an import wants one of its package's own files or requirements. Neither is optional."""
    for path in package.deleted:
        if causes.wants_file(path, errors):
            return f"{path} has been deleted. Install {package.name} again"
    wanted = stack.conflicts[package.name].wanted if package.name in stack.conflicts else []
    return _wants_a_missing_extension(package, errors) or causes.wants_one_of(wanted, errors, stack.modules)


def _wants_a_missing_extension(package: Package, errors: List[str]) -> Optional[str]:
    words = set(re.findall(r"\w+", " ".join(errors)))
    for file in missing_extensions(package):
        if file.rpartition("/")[2].partition(".")[0] in words:
            if file in package.deleted:
                return f"{file} has been deleted. Install {package.name} again"
            return f"{file} is for another Python or platform. Install {package.name} in the image itself"
    return None


def _why_it_should_import(package: Package, errors: List[str], stack: Stack) -> Optional[str]:
    misfit = causes.misfit(errors, stack.modules, set(stack.names) - {canonical(package.name)})
    if misfit:
        return misfit
    if (package.name in stack.conflicts or package.deleted) and not causes.ended_python(errors):
        return errors[0]
    if canonical(package.name) in stack.shipped or for_another_python(package):
        return errors[0]
    # Without its metadata, nothing says that a package can do without another.
    has_no_metadata = package.has_unknown_requirements and any(file.endswith("/__init__.py") for file in package.files)
    if has_no_metadata and errors[0].startswith("ModuleNotFoundError"):
        return errors[0]
    if canonical(package.name) not in stack.brought and not causes.wants_something(errors):
        return errors[0]
    return None


def _introduction(package: Package, stack: Stack) -> str:
    if package.name in stack.conflicts:
        return f"{stack.conflicts[package.name]}. Install versions that fit together. "
    if canonical(package.name) in stack.shipped:
        return f"the image ships {package.name}, but "
    return f"{package}: "


def _of_files(outcomes: Sequence[Outcome]) -> List[Finding]:
    """What the loader has against the files that no import has needed. Many are plug-ins, for those who want them."""
    files = {file: errors for outcome in outcomes for file, errors in outcome.files.items()}
    if not files:
        return []
    package = outcomes[0].module.package
    extensions = list(filter(is_extension, files)) if outcomes[0].module.name else []
    # Some packages have a build for each version of a library, and choose among them.
    working = {_without_version(file) for file, errors in files.items() if not errors}
    lacking = {}
    for file, errors in files.items():
        if _without_version(file) in working or causes.wants_hardware(errors):
            continue
        error = in_one_line(errors[0])
        if causes.wants_its_host(package.site / file, error):
            continue
        if causes.lacks_library(error) and not (file in extensions and causes.is_built_for_another(error)):
            lacking[file] = error
        elif file in extensions and causes.never_innocent(errors):
            return [Finding(package, True, f"{package}: {file} does not load", error)]
    main = extensions or list(files)
    broken = [file for file in main if file in lacking]
    if broken == main:
        return [Finding(package, True, f"{package}: {broken[0]} does not load", lacking[broken[0]])]
    if broken and extensions and canonical(package.name) not in _WITH_OPTIONAL_PARTS:
        return [Finding(package, False, f"{package} imports, but its {broken[0]} does not load", lacking[broken[0]])]
    return []


def _without_version(file: str) -> str:
    return re.sub(r"\d+", "", file)


def _distance_from_error(finding: Finding) -> int:
    """How many calls lie between the package's own code and the error."""
    frames = _FRAME.findall(finding.output)
    if not finding.error.startswith(causes.CRASHED):
        frames.reverse()  # a crash is shown with the latest call first
    own = {f"{finding.package.site}/{file}" for file in finding.package.files}
    for distance, frame in enumerate(frames):
        if frame in own:
            return distance
    return len(frames)


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def in_one_line(error: str) -> str:
    """In ASCII, which is all that Python 3.6 prints where no locale is set. A long error keeps both of its ends."""
    line = " ".join(causes.corrected(error).split()).encode("ascii", errors="backslashreplace").decode()
    line = re.sub(r"/\S*/(site|dist)-packages/", "", line)
    if len(line) > _LONGEST_ERROR:
        return f"{line[: _LONGEST_ERROR // 2]} ... {line[-_LONGEST_ERROR // 2 :]}"
    return line
