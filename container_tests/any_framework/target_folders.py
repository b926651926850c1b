"""The folders that `pip install --target` has made, and that nothing in the image puts on Python's path."""

import difflib
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterable, Iterator, List, Mapping, Set, Tuple

from container_tests.harness.metadata_files import folders_in, import_folders, text_of

_DEEPEST = 4
_IS_PASSED_OVER = re.compile(
    r"^/+(usr/(lib|share|include)|lib\w*|var/(lib|cache)|tmp)$|/(\.\w+|node_modules|python3[.\d]*)$"
)
# Nothing in a container reads these. /etc/environment is for logins through PAM.
_ONLY_DESCRIBES = re.compile(
    r"(?i)(docker|container)file|compose[^/]*\.ya?ml$|\.(md|rst|txt|log|service)$|etc/environment"
)
_SETS_THE_PATH = re.compile(r"PYTHONPATH|python-?path|sys\.path\b|addsitedir|\b(cd|chdir)\b.*\s.*\bpython")
_BARE_ASSIGNMENT = re.compile(r"(?m)^[ \t]*PYTHONPATH=\S*[ \t]*(#.*)?$")
_EXPORTS_THE_PATH = re.compile(r"\b(export|declare -x)\b.*PYTHONPATH|\bset -\w*a|allexport")
_EARLIER_LIBRARY_PATH = re.compile(r"\$LD_LIBRARY_PATH|\$\{LD_LIBRARY_PATH(\$\{\w+\}|[^}])*\}")
_CLEARS_THE_VARIABLES = re.compile(r"exec (env -i|(su|runuser)( \w+)? (-|-l|--login)) ")
_RUNS_NOTHING = re.compile(r"""\s*(export .*|\w+=("[^"]*"|\S*)\s*(#.*)?|#.*)?""")  # a line
_IS_A_SHELLS_OWN = re.compile(r"/(\.?(bash\.)?bashrc|\.zshrc|\.?(bash_)?profile|profile\.d/[^/]+)$")
_READS_A_SHELLS_FILES = re.compile(r"\b(ba|z)?sh( -\w*[il]| --login)|(source|\.) +\S*(bashrc|profile)\b")
_CHANGES_THE_USER = r"(\b(su|sudo|gosu|runuser|setpriv|chpst|setuidgid)\b.*|^(user|uid) ?= ?)"
_LONGEST_SCRIPT = 2**16
_LONGEST_PATH = 2**12


def unused_below(top: Path, command: str) -> List[Path]:
    """`command` is the image's own. It, or a tool's wrapper or a program, may add a folder for itself."""
    return _off_the_path(top, command)[0]


def named_below(top: Path, command: str) -> List[Path]:
    """Those that only the command or a script puts on Python's path."""
    return _off_the_path(top, command)[1]


def _off_the_path(top: Path, command: str) -> Tuple[List[Path], List[Path]]:
    """The folders that nothing names, and the others."""
    holders, files = _walk(top)
    used = {os.path.realpath(str(folder)) for folder in [*import_folders(), *found_from_the_workdir()]}
    unused = [folder for folder in holders if str(folder.resolve()) not in used]
    unused = [folder for folder in unused if _holds_only_packages(folder) or _is_misspelt_in_pythonpath(folder)]
    if not unused:
        return [], []
    named = _words_in(" ".join([command, *_scripts_in_use(files, command, _sets_the_path)]))
    # A script may take the path from a file that holds nothing else.
    values = [_text_if_short(file, _LONGEST_PATH).strip() for file in files if Path(file).name in named]
    named |= _words_in(" ".join(value for value in values if re.fullmatch(r"/\S+", value)))
    return [one for one in unused if one.name not in named], [one for one in unused if one.name in named]


def is_named_below(top: Path, environment: Path, command: str) -> bool:
    """Whether the image's command, a variable or a script names an environment. VIRTUAL_ENV alone activates none."""
    aliases = [name for name, value in os.environ.items() if Path(value) == environment]
    names = "|".join([re.escape(environment.name), *(rf"{alias}\}}?" for alias in aliases)])
    leads_into_it = re.compile(rf"""(?<![\w.-])({names})["']?/""").search
    values = [value for name, value in os.environ.items() if name not in aliases]
    return any(map(leads_into_it, [command, *values, *_scripts_in_use(_walk(top)[1], command, leads_into_it)]))


def changes_to(user: str, top: Path, command: str) -> bool:
    """Whether the image's command or a script has something run as this user, or as one that a variable names."""
    # The system's own scripts have such words too, so only those count that the command names, and settings.
    files = [file for file in _walk(top)[1] if Path(file).name in command or file.endswith((".conf", ".ini", "/run"))]
    texts = [command, *(_text_if_short(file, _LONGEST_SCRIPT) for file in files)]
    return any(re.search(rf"(?m){_CHANGES_THE_USER}(\b{re.escape(user)}\b|\$)", text) for text in texts)


def found_from_the_workdir() -> List[Path]:
    """The folders of packages that Python finds only from the image's WORKDIR, where no check starts."""
    working = os.environ.get("DLMATRIX_JOB_IMAGE_WORKDIR")
    if not working:
        return []
    relative = [folder for folder in folders_in("PYTHONPATH") if not folder.is_absolute()]
    if not has_a_safe_path():
        relative.insert(0, Path())
    folders = dict.fromkeys(Path(working, folder) for folder in relative)
    return [folder for folder in folders if os.access(f"{folder}/.", os.R_OK) and any(folder.glob("*.dist-info"))]


def has_a_safe_path() -> bool:
    """Whether PYTHONSAFEPATH keeps a program's own folder off Python's path."""
    return bool(getattr(sys.flags, "safe_path", False))


def library_folders(top: Path, command: str) -> List[str]:
    """What the command and the scripts that set Python's path add to LD_LIBRARY_PATH, as they have written it."""
    texts = [command, *_scripts_in_use(_walk(top)[1], command, _sets_the_path)]
    values = re.findall(r"LD_LIBRARY_PATH=(\S+)", " ".join(texts))
    folders = ":".join(_EARLIER_LIBRARY_PATH.sub(":", value) for value in values).split(":")
    return list(filter(None, (folder.strip("\"';") for folder in folders)))


@lru_cache(maxsize=None)  # as each environment and each user asks again
def _walk(top: Path) -> Tuple[List[Path], List[str]]:
    """The folders near the top that hold packages, and all files there, outside environments and the system."""
    holders, others = [], []
    for folder, inner, files in os.walk(str(top)):
        if any(name.endswith(".dist-info") for name in inner):
            holders.append(Path(folder))
            inner.clear()
        if "pyvenv.cfg" in files or "conda-meta" in inner or len(Path(folder).relative_to(top).parts) == _DEEPEST:
            inner.clear()
        others += [f"{folder}/{name}" for name in files]
        inner[:] = sorted(name for name in inner if not _IS_PASSED_OVER.search(f"{folder}/{name}"))
        inner[:] = [name for name in inner if not os.path.ismount(f"{folder}/{name}")]
    return holders, others


def _holds_only_packages(folder: Path) -> bool:
    """A program that lies among its packages, as on AWS Lambda, finds them by itself."""
    listed = set()
    for metadata in folder.glob("*.dist-info"):
        listed.update(re.findall(r"(?m)^[^/,\n]+", _text_if_short(f"{metadata}/RECORD", 2**24)))
    entries = [path for path in folder.iterdir() if not re.match(r"bin$|__pycache__|\.", path.name)]
    code = {path.name for path in entries if path.suffix in ("", ".py", ".pyc", ".so")}
    return bool(code) and code <= listed


def _is_misspelt_in_pythonpath(folder: Path) -> bool:
    absent = [str(named) for named in folders_in("PYTHONPATH") if not os.access(str(named), os.F_OK)]
    return bool(difflib.get_close_matches(str(folder), absent, cutoff=0.8))


def _scripts_in_use(files: Iterable[str], command: str, matters: Callable[[str], object]) -> Iterator[str]:
    """The texts of the files that matter. One that only holds variables counts if something reads it."""
    texts = {file: _text_if_short(file, _LONGEST_SCRIPT) for file in files if not _ONLY_DESCRIBES.search(file)}
    for file, text in texts.items():
        if "\0" in text or not matters(text):
            continue
        if _IS_A_SHELLS_OWN.search(file):
            counts = _starts_a_shell_that_reads_its_files(command, texts)
        elif all(map(_RUNS_NOTHING.fullmatch, text.splitlines())):
            readers = [command, *os.environ.values(), *(texts[other] for other in texts if other != file)]
            counts = any(Path(file).name in _words_in(reader, after=" ") for reader in readers)
        else:
            counts = True
        if counts:
            yield text


def _sets_the_path(script: str) -> bool:
    """An assignment reaches no program unless it is exported, nor if the script ends in one such as `exec su -l`."""
    is_exported = _EXPORTS_THE_PATH.search(script) or len(folders_in("PYTHONPATH")) > 1  # the first folder is ours
    if script.startswith("#!") and not is_exported:
        script = _BARE_ASSIGNMENT.sub("", script)
    last_command = script.replace("\\\n", " ").strip().rpartition("\n")[2]
    if _CLEARS_THE_VARIABLES.match(last_command):
        script = last_command
    return bool(_SETS_THE_PATH.search(script))


def _starts_a_shell_that_reads_its_files(command: str, texts: Mapping[str, str]) -> bool:
    if "BASH_ENV" in os.environ or re.search(r"\b(ba|z)sh$", command):
        return True
    scripts = [text for file, text in texts.items() if Path(file).name in command]
    return any(map(_READS_A_SHELLS_FILES.search, [command, *scripts]))


def _words_in(text: str, after: str = "") -> Set[str]:
    """The parts of its paths, its strings of one word, and the words that follow a character of `after`."""
    return set(re.findall(rf"""(?<=[/="':{after}])[\w.-]+""", text))


def _text_if_short(file: str, most_bytes: int) -> str:
    path = Path(file)
    return text_of(path) if os.access(file, os.R_OK) and path.stat().st_size <= most_bytes else ""
