"""Packages that cannot be used, in whole or in part, although no import of theirs fails."""

import json
import os
import re
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence
from urllib.parse import unquote, urlsplit

from container_tests.any_framework import late_needs, programs
from container_tests.any_framework.findings import Finding, about_folder, some_of
from container_tests.any_framework.installed import Package, is_debians, is_found
from container_tests.any_framework.modules import extensions_of, for_another_python, importable, is_copied_in
from container_tests.any_framework.overwritten import Overwritten
from container_tests.harness.distributions import canonical
from container_tests.harness.metadata_files import text_of


def findings_of(present: Dict[str, Package]) -> Iterator[Finding]:
    for site in sorted({package.site for package in present.values()}):
        yield from _of_a_site(site, present)
    for package in present.values():
        yield from _of_a_package(package, present)


def _of_a_site(site: Path, present: Dict[str, Package]) -> Iterator[Finding]:
    closed = {path.name for path in site.iterdir() if _is_closed(path)}
    closed.update(path for package in present.values() if package.site == site for path in package.closed)
    if closed:
        what = f"user {os.getuid()} may not read {some_of(sorted(closed))} in {site}. Run `chmod -R a+rX` on that"
        yield about_folder(site, True, what)
    links = [folder / "METADATA" for folder in sorted(site.glob("*.dist-info")) if not _is_closed(folder)]
    links = [link for link in links if link.is_symlink() and not os.access(str(link), os.R_OK)]
    if links:
        what = (
            f"the files of {some_of([link.parent.stem for link in links])} in {site} are links that lead "
            "nowhere, as into a cache that the build has not kept. Install them with UV_LINK_MODE=copy"
        )
        yield about_folder(site, True, what)
    for metadata in sorted(site.glob("*.dist-info")):
        if _has_nothing_left(metadata):
            yield about_folder(metadata, True, f"{metadata.stem} has lost all of its modules. Install it again")


def _of_a_package(package: Package, present: Dict[str, Package]) -> Iterator[Finding]:
    foreign = next(iter(for_another_python(package)), None)
    if foreign:
        # Many a package does without its compiled modules. One that cannot has an import that fails.
        has_nothing_else = not importable(package)
        has = f"has only {foreign}, which is" if has_nothing_else else f"has compiled modules, such as {foreign},"
        what = f"{package} {has} for another Python or platform. Install it in the image itself"
        yield Finding(package, has_nothing_else, what)
    loss = _fatal_loss(package, present)
    if loss:
        yield Finding(package, True, f"{package} has lost {loss}. Install it again")
    elif package.deleted:  # which may be meant, to make the image smaller
        yield Finding(package, False, f"{package} has lost {some_of(package.deleted)}")
    if is_copied_in(package) and late_needs.reads_entry_points(package):
        yield Finding(package, False, f"{package} has no metadata, so it will not find any plug-ins of its own")
    if package.shrunk:
        yield Finding(package, False, f"{package} has less in {some_of(package.shrunk)} than it came with")
    yield from _of_programs(package)
    folder = _missing_sources(package)
    if folder:
        what = f"{package} is an editable install of {folder}, and there is no such folder"
        is_in_a_volume = any(os.path.ismount(str(above)) for above in list(Path(folder).parents)[:-1])
        remedy = "" if is_in_a_volume else ". Add that, or declare it with VOLUME if its users mount it"
        yield Finding(package, not is_in_a_volume, what + remedy)


def lost_files(present: Dict[str, Package], overwritten: Sequence[Overwritten]) -> Dict[str, List[str]]:
    """What each package has lost, if anything: files that were deleted or written over, and working programs."""
    lost = {name: [*package.deleted, *package.shrunk, *package.broken_programs] for name, package in present.items()}
    for name in (name for name in present if present[name].has_lost_its_record):
        lost[name].append("RECORD")
    for package, file, _ in overwritten:
        lost[canonical(package.name)].append(file)
    return {name: paths for name, paths in lost.items() if paths}


def deleted_modules(present: Dict[str, Package]) -> Iterator[str]:
    """The modules that some package says that it has, and that Python does not find. Many a list is too long."""
    for site in {package.site for package in present.values()}:
        for metadata in site.glob("*-info"):
            yield from (name for name in _declared_modules(metadata) if not is_found(name))


def _has_nothing_left(metadata: Path) -> bool:
    """For a package whose list of files was deleted too, so that no import of it is even tried."""
    declared = _declared_modules(metadata)
    # Debian splits its packages, and gives them no lists.
    has_lost_its_list = not (is_debians(metadata.parent) or os.access(f"{metadata}/RECORD", os.F_OK))
    return bool(declared) and has_lost_its_list and not any(map(is_found, declared))


def _declared_modules(metadata: Path) -> List[str]:
    return list(filter(str.isidentifier, text_of(metadata / "top_level.txt").split()))


def _of_programs(package: Package) -> Iterator[Finding]:
    """Many images copy a package from another stage only to import it, so a command that is broken may do no harm."""
    needed = late_needs.needed_program(package)
    if needed:
        what = "{}: its program {}, which its {} uses, cannot start".format(package, *needed)
        yield Finding(package, True, what, package.broken_programs[needed[0]])
        return
    for reason in sorted(set(package.broken_programs.values())):
        name = min(name for name, its_reason in package.broken_programs.items() if its_reason == reason)
        yield Finding(package, reason == programs.FOREIGN, f"{package}: its program {name} cannot start", reason)


def _fatal_loss(package: Package, present: Dict[str, Package]) -> Optional[str]:
    """What the package has lost and cannot do without."""
    emptied = _emptied_module(package, present)
    if emptied:
        return f"{emptied}, and so imports as if empty"
    extensions = extensions_of(package)
    are_all_gone = extensions and set(extensions) <= set(package.deleted)
    if are_all_gone and not any(late_needs.is_optional(package, file) for file in extensions):
        return "all of its compiled modules"
    if _has_lost_its_bundle(package):
        return "cacert.pem, so HTTPS fails in requests"
    if _has_lost_its_plugins(package):
        return "entry_points.txt, through which its plug-ins are found"
    needed = late_needs.deleted_and_imported(package)
    if needed:
        return "{}, which its {} imports".format(*needed)
    users = [other for other in present.values() if package.deleted and canonical(package.name) in other.needs]
    needed = late_needs.deleted_and_named(package, users) or late_needs.deleted_and_loaded(package)
    if needed:
        return "{}, which {} uses".format(*needed)
    return None


def _has_lost_its_plugins(package: Package) -> bool:
    """A package that has commands may have listed no more than those, which start without the list."""
    lists = [package.site / path for path in package.deleted if path.endswith("/entry_points.txt")]
    return any(not re.search(r"(?m)^(\.\./)*bin/", text_of(path.with_name("RECORD"))) for path in lists)


def _has_lost_its_bundle(package: Package) -> bool:
    """A step that deletes every *.pem takes certifi's too. Some Linux distributions' certifi never had one."""
    core = package.site / "certifi/core.py"
    if package.name != "certifi" or not os.access(str(core), os.R_OK):
        return False
    return b"cacert.pem" in core.read_bytes() and not core.with_name("cacert.pem").exists()


def _is_closed(path: Path) -> bool:
    """Python takes a package whose folder it cannot read for an empty one."""
    if path.name.startswith((".", "__")) or not os.path.exists(str(path)):  # noqa: PTH110
        return False
    return not os.access(str(path), os.R_OK | os.X_OK if path.is_dir() else os.R_OK)


def _emptied_module(package: Package, present: Dict[str, Package]) -> Optional[str]:
    """Python takes a folder with no __init__.py for a namespace. One that packages share may well be that."""
    for name in importable(package):
        folder = name.replace(".", "/")
        first = f"{folder}/__init__.py"
        if first in package.deleted:
            holders = [one for one in present.values() if any(file.startswith(f"{folder}/") for file in one.files)]
            if len(holders) == 1:
                return first
    return None


def _missing_sources(package: Package) -> Optional[str]:
    if package.files or not package.version:
        return None
    name = re.sub(r"[-_.]+", "_", package.name).lower()
    for metadata in package.site.glob("*.dist-info"):
        origin = metadata / "direct_url.json"
        if metadata.name.lower().startswith(f"{name}-") and os.access(str(origin), os.R_OK):
            installed = json.loads(origin.read_text(encoding="utf-8"))
            folder = unquote(urlsplit(installed.get("url", "")).path)
            if installed.get("dir_info", {}).get("editable") and not os.path.exists(folder):  # noqa: PTH110
                return folder
    return None
