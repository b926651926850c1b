"""Hiding those of a cell's own wheels that nothing requires, such as the NumPy that comes with every torch cell.

They are there for the built-in checks. A project that imports one without declaring it fails for its users, and has to
fail here too. The cell's environment is shared and sealed, so the project gets a folder of links to the rest of it.
"""

import csv
from pathlib import Path
from typing import Iterable, List, Mapping, Set

from .distributions import Distribution, canonical, own_site_folders, site_folder
from .floors import name_of


def with_requirements(names: Iterable[str], present: Mapping[str, Distribution]) -> Set[str]:
    """These packages, and all that they may require without an extra."""
    found: Set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in present and name not in found:
            found.add(name)
            package = present[name]
            always = set(package.headers) - set(package.needing_nothing().headers)
            waiting += [name_of(line.partition(":")[2]) for line in always if line.startswith("Requires-Dist:")]
    return found


def sites_without(hidden: Set[str], folder: Path) -> List[Path]:
    """The site folders that show all of this interpreter's packages but these. A new one is made in `folder`."""
    if not hidden:
        return own_site_folders()
    links = site_folder(folder)
    links.mkdir(parents=True)
    for record in (record for site in own_site_folders() for record in site.glob("*.dist-info/RECORD")):
        if canonical(record.parent.name.partition("-")[0]) in hidden:
            continue
        files = [row[0] for row in csv.reader(record.read_text(encoding="utf-8").splitlines()) if row]
        for name in {file.partition("/")[0] for file in files} - {"", ".."} | {"__pycache__"}:
            target = record.parents[1] / name
            if target.exists() and not (links / name).exists():
                (links / name).symlink_to(target)
    return [links]
