"""Handing pip's settings on to uv, which reads none of them, and finding out what uv's own say of indexes."""

import configparser
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Dict, Iterator, List, Mapping, Optional

# pip's name: uv's variable, and what separates its values.
_TRANSLATIONS = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
}
_SOURCES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_FIND_LINKS", "UV_NO_INDEX", "UV_TORCH", "UV_EXCLUDE")
_YES = ("1", "true", "yes", "on")
# The variables that name files of requirements, by uv's option for such a file.
LIST_VARIABLES = {
    "--constraints": "UV_CONSTRAINT",
    "--build-constraints": "UV_BUILD_CONSTRAINT",
    "--overrides": "UV_OVERRIDE",
    "--excludes": "UV_EXCLUDE",
}
_DEFAULT_INDEX = re.compile(r"^\s*index-url\s*=|\bdefault\s*=\s*true", re.MULTILINE)
_ANY_INDEX = re.compile(r"^\s*(extra-)?index(-url)?\s*=|^\s*\[\[(tool\.uv\.)?index\]\]", re.MULTILINE)


def uv_variables(environ: Mapping[str, str], project: Optional[Path] = None) -> Dict[str, str]:
    """What to add to `environ`. uv's own settings, which include the project's, beat pip's."""
    pip = pip_settings(environ)
    variables = {
        variable: separator.join(pip[name].split())
        for name, (variable, separator) in _TRANSLATIONS.items()
        if pip.get(name) and variable not in environ
    }
    if _has_default_index(environ, project):
        variables.pop("UV_DEFAULT_INDEX", None)
    elif pip.get("no-index", "").lower() in _YES:
        variables["UV_OFFLINE"] = "1"
    if pip.get("pre", "").lower() in _YES and "UV_PRERELEASE" not in environ:
        variables["UV_PRERELEASE"] = "allow"
    has_own_order = {"UV_INDEX", "UV_INDEX_STRATEGY"} & set(environ) or _ANY_INDEX.search(_uv_files(environ, project))
    if "UV_EXTRA_INDEX_URL" in variables and not has_own_order:
        # pip looks in every index, where uv would stop at the first that knows the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return variables


def wanted_defaults(defaults: Mapping[str, str], environ: Mapping[str, str], project: Optional[Path]) -> Dict[str, str]:
    """Those of the user's variables for which a host or an image has no setting of its own."""
    taken = set(environ)
    if "UV_DEFAULT_INDEX" in environ or _has_default_index(environ, project):
        taken |= {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}
    return {name: value for name, value in defaults.items() if name not in taken}


def list_files(environ: Mapping[str, str]) -> Dict[str, List[str]]:
    """The files of constraints and the like that uv's and pip's settings name, by uv's option for them."""
    pip = pip_settings(environ)
    files = {option: environ.get(variable, "").split() for option, variable in LIST_VARIABLES.items()}
    files["--constraints"] += pip.get("constraint", "").split()
    files["--build-constraints"] += pip.get("build-constraint", "").split()
    return files


def binary_options(environ: Mapping[str, str]) -> List[str]:
    """pip's choice between wheels and source distributions, for which uv has no variable."""
    pip = pip_settings(environ)
    options = ("no-binary", "only-binary")
    return ["--{}={}".format(one, name) for one in options for name in pip.get(one, "").replace(",", " ").split()]


def names_a_source(environ: Mapping[str, str], project: Optional[Path]) -> bool:
    """Whether any of uv's settings says where packages come from."""
    return bool(sources_in(environ) or "UV_OFFLINE" in environ or _has_default_index(environ, project))


def sources_in(environ: Mapping[str, str]) -> Dict[str, str]:
    """Those of uv's variables that say where packages come from."""
    return {name: value for name, value in environ.items() if name.startswith(_SOURCES)}


def pip_settings(environ: Mapping[str, str]) -> Dict[str, str]:
    """pip's settings for an install, from its files and its variables."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files(environ):
        with suppress(configparser.Error, UnicodeError):
            parser.read(str(path), encoding="utf-8-sig")
    sections = [parser[section] for section in ("global", "install") if section in parser]
    variables = {name[len("PIP_") :]: value for name, value in environ.items() if name.startswith("PIP_")}
    return {
        name.lower().replace("_", "-"): value for source in (*sections, variables) for name, value in source.items()
    }


def _pip_files(environ: Mapping[str, str]) -> Iterator[Path]:
    """Later files win."""
    chosen = environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    home = Path(environ.get("HOME", "/"))
    yield from (Path(folder, "pip/pip.conf") for folder in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"))
    yield from (Path("/etc/pip.conf"), Path("/Library/Application Support/pip/pip.conf"))
    yield from (home / ".pip/pip.conf", home / "Library/Application Support/pip/pip.conf")
    yield from (config_home(environ) / "pip/pip.conf", Path(sys.prefix, "pip.conf"))
    if chosen:
        yield Path(chosen)


def _has_default_index(environ: Mapping[str, str], project: Optional[Path]) -> bool:
    """Whether uv's own settings name an index in place of the usual one."""
    return "UV_INDEX_URL" in environ or bool(_DEFAULT_INDEX.search(_uv_files(environ, project)))


def _uv_files(environ: Mapping[str, str], project: Optional[Path]) -> str:
    """The text of all the settings that uv may read."""
    folders = [project, *project.parents] if project else []
    files = [folder / "uv.toml" for folder in [*folders, config_home(environ) / "uv", Path("/etc/uv")]]
    files += [Path(name) for name in [environ.get("UV_CONFIG_FILE")] if name]
    texts = [_text_of(path) for path in files]
    for folder in folders:
        texts += re.findall(r"(?ms)^\[+tool\.uv\b.*?(?=^\[|\Z)", _text_of(folder / "pyproject.toml"))
    return "\n".join(texts)


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME", "/"), ".config"))
