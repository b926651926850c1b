"""Makes an environment with packages on top of this interpreter's own, and changes none of those.

uv makes one lock, and exactly that is installed, in layers: folders that the environment sees before the interpreter's.
runners/prepare/installer.py is the other end.
"""

import atexit
import re
import sys
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence

from . import overlay
from .cache import digest
from .distributions import Distribution, canonical, file_hash, installed_in, own_site_folders, site_folder
from .install_request import Base, Packages
from .lock import Lock, Locked, contents_of, lock_text, read_lock
from .locking import Locker
from .stubs import stub_requirements
from .unrequired import sites_without, with_requirements
from .url_secrets import drop_from_downloads, drop_from_installed
from .uv_commands import Problem, Uv, answer, say


def install(uv: Uv, target: str, *request: Sequence[Any]) -> Dict[str, Any]:
    """Makes the environment in the `target` folder, and says what it has that was not there before."""
    packages, base, folder = Packages(*request[0]), Base(*request[1]), Path(target)
    lower = [Path(layer) for layer in base.layers]
    below = installed_in([*map(site_folder, lower), *map(Path, filter(None, sys.path))])
    framework = [below.get(name, Distribution(name, version, [])) for name, version in base.framework.items()]
    identity = _identity(framework)
    build_options = _prepare_builds(uv, framework, identity)

    locker = Locker(uv, packages, base, {**below, **{one.name: one for one in framework}})
    lock = locker.lock(build_options)
    unknown_extras = re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `(.*?)`", uv.said)
    if base.cell_environment:
        lock = _without(lock, read_lock(Path(base.cell_environment, "pylock.toml")))
    own = {name: package.local_path for name, package in lock.items() if _is_own(package.local_path)}
    dependencies = [package for name, package in lock.items() if name not in own]

    new = [_layer_of(uv, dependencies, identity, build_options)] if dependencies else []
    if own:
        # Apart from their dependencies, as they change with every edit.
        python = overlay.create(uv.scratch / "for-builds", [*new, *lower])
        wheels = [_wheel_of(uv, Path(str(path)), python, build_options) for path in own.values()]
        into = ["--python", sys.executable, "--prefix", str(folder / "own")]
        uv.run(["pip", "install", *into, "--no-config", "--no-cache", "--no-deps", *wheels])
        for layer in new:
            overlay.share_packages(site_folder(folder / "own"), site_folder(layer))
        new.insert(0, folder / "own")
    hidden = set(base.hidden) - with_requirements(locker.required, below)
    if base.hides_unrequired:
        hidden = set(below) - locker.required - set(base.framework)
    # Or the cell's own version of a package would still be listed beside the one that has replaced it.
    replaced = set(installed_in(map(site_folder, [*new, *lower]))) if hidden or base.hides_unrequired else set()
    overlay.create(folder / "environment", [*new, *lower], sites_without(hidden | replaced, folder / "cell"))

    added = {name: found.version for name, found in installed_in(map(site_folder, new)).items()}
    say("On top: " + (" ".join("{}=={}".format(*pair) for pair in sorted(added.items())) or "nothing"))
    stored = [package.with_paths(lambda path: locker.copied_wheels.get(path, path)) for package in lock.values()]
    return {
        "layers": [str(layer) for layer in new],
        "added": added,
        "replaced": {name: below[name].version for name in added if name in below},
        "wheels": sorted(own),
        "hidden": sorted(hidden),
        "lowered": sorted(locker.floors),
        "unknown_extras": sorted({(canonical(name), extra) for name, extra in unknown_extras}),
        "lock": lock_text(package.with_paths(uv.on_users_machine).to_store() for package in stored),
    }


def _is_own(path: Optional[Path]) -> bool:
    return path is not None and (path.is_dir() or path.suffix == ".whl")


def _without(lock: Lock, installed: Mapping[str, Locked]) -> Lock:
    """The packages whose very files are not installed yet."""
    there = {package.contents for package in installed.values()}
    return {name: package for name, package in lock.items() if package.contents not in there}


def _identity(framework: Sequence[Distribution]) -> List[object]:
    """All that a package which is built from source depends on, besides its own files."""
    records = [site / (one.stem + ".dist-info/RECORD") for one in framework for site in own_site_folders()]
    builds = [file_hash(record) for record in records if record.exists()]
    return [sys.version, sys.base_prefix, [one.stem for one in framework], builds]


def _prepare_builds(uv: Uv, framework: Sequence[Distribution], identity: object) -> List[str]:
    """Lets what uv builds from source see this interpreter's framework, in place of one from the index."""
    lines = ["import site", *("site.addsitedir({!a})".format(str(folder)) for folder in own_site_folders())]
    uv.environ["PYTHONPATH"] = str(Path(uv.write("site/sitecustomize.py", lines)).parent)
    # uv keeps what it builds, and would use that again beside another framework.
    downloads = uv.cache.open_folder("downloads", digest(identity))
    uv.environ["UV_CACHE_DIR"] = str(downloads)
    atexit.register(drop_from_downloads, downloads)
    stubs = stub_requirements([one.needing_nothing() for one in framework], uv.cache)
    return uv.list_option("--build-constraints", sorted(stubs.values()))


def _layer_of(uv: Uv, packages: List[Locked], identity: object, build_options: List[str]) -> Path:
    def fill(layer: Path) -> None:
        uv.install(packages, ["--python", sys.executable, "--prefix", str(layer), *build_options])
        drop_from_installed(layer)

    key = digest([identity, contents_of(packages), *uv.tools_for(packages)])
    return uv.cache.entry("layers", key, " ".join(package.name for package in packages), fill)


def _wheel_of(uv: Uv, path: Path, python: Path, build_options: List[str]) -> str:
    """The wheel itself, or one that is built from the folder."""
    if not path.is_dir():
        return str(path)
    built = uv.scratch / "built" / digest(str(path))
    try:
        uv.run(["build", "--wheel", "--python", str(python), "--out-dir", str(built), *build_options, str(path)])
    except Problem as problem:
        raise Problem(problem.kind if problem.kind == "unreachable" else "build", str(problem)) from None
    return str(next(built.glob("*.whl")))


if __name__ == "__main__":
    answer(sys.stdin.read(), install)
