"""From what the rules match to what is reported. Where a thing lies decides whether it fails the check."""

import codecs
import posixpath
import re
from typing import IO, Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

from . import keys, rules

REPORT_MARK = "dlmatrix credentials "
MOST_MIB = 32  # of one file
_SAMPLE_BYTES = 8192

# What a package manager has put there.
_PACKAGE = re.compile(
    r"/(site-packages|dist-packages|node_modules|third[_-]?party|_?vendor(ed)?|gems|pkg/mod|\.cargo/registry"
    r"|\.rustup|nix/store|\.?cache/(uv|pip|bazel|yarn)|pkgs/[^/]+|lib/(python|pypy)[\d.]+t?)/"
    r"|^/(usr/(local/)?|opt/[^/]*(conda|forge|mamba)[^/]*/(envs/[^/]+/)?)?(lib|lib64|libexec|share|include)/"
    r"(?!nginx/html/|jupyter/kernels/|systemd/system/|app/|[^/]+/\.env)"  # where people put files of their own
    r"|^/usr/local/(go|cuda[^/]*|aws-cli)/"
)
_EXAMPLE = re.compile(
    r"(?i)/([^/]*[_.-])?(tests?|testing|test_?data|testsuite|fixtures?|examples?|samples?|docs?)([_.-][^/]*)?(/|$)"
    r"|\.(md|rst|template|dist)$"
)
_HELPS_TESTS = re.compile(r"/testing[_.][^/]*$")
_LICENSE = re.compile(r"(?i)/(licen[cs]e|copying)([.-][\w.-]*)?$")
_HOME = re.compile(r"^/home/[^/]+")
# A tool's own folder, wherever that is. /opt/sample/.aws/credentials is no example.
_TOOLS_FOLDER = re.compile(r"/\.(aws|ssh|docker|kube|git|config)/[^/]+$|/\.(netrc|git-credentials|pypirc)$")
_UNPACKED_RELEASE = re.compile(r"/[A-Za-z][\w+-]*-\d+\.\d+[^/]*/")
_SERVERS_OWN_KEY = re.compile(r"/ssh_host_\w+_key$|/ssl-cert-snakeoil\.key$|/private/localhost\.key$|^/var/lib/mysql/")
_MAKES_A_KEY = re.compile(r"ssh-keygen\b[^;&|]*\s-\w*[tNP]\b|openssl +(genrsa|genpkey|ecparam|req\b[^;&|]*-newkey)")
_OF_A_PACKAGE = "it came with a package"
_SHARED = "so everyone who has the image shares it"
_MADE_BY_THE_BUILD = f"the build made it, {_SHARED}"
_INSTRUCTION = re.compile(r"(?:.*#\(nop\) +)?(ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|HEALTHCHECK|LABEL|ONBUILD|RUN)\b")


class Finding(NamedTuple):
    """A credential, and its place."""

    kind: str
    place: str
    doubt: str = ""  # with one, it is a warning

    def __str__(self) -> str:
        return f"{self.kind} in {self.place}"


class Report(NamedTuple):
    """All that the check has to say."""

    findings: List[Finding]
    seen: str  # what was read
    unseen: List[str]  # sentences

    @property
    def failures(self) -> List[str]:
        return [str(finding) for finding in self.findings if not finding.doubt]

    @property
    def warnings(self) -> List[str]:
        doubtful = [finding for finding in self.findings if finding.doubt]
        return [*self.unseen, *(f"There is {finding}: {finding.doubt}." for finding in doubtful)]

    def lines(self) -> List[str]:
        return [
            self.seen,
            *(f"WARNING: {warning}" for warning in self.warnings),
            *(f"FAILED: There is {failure}." for failure in self.failures),
        ]


class _Hit(NamedTuple):
    path: str
    match: rules.Match
    key: bytes = b""  # decoded, if it is a private key

    def with_doubt(self, doubt: str) -> "_Hit":
        return self._replace(match=self.match._replace(doubt=doubt))


class _Place:
    """What a file's path says of whose file it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._below_home = _HOME.sub("", path)
        # The installer writes direct_url.json, with the address that it was given.
        self.is_in_a_package = bool(_PACKAGE.search(path)) and not path.endswith(".dist-info/direct_url.json")
        self.is_an_example = bool(_EXAMPLE.search(self._below_home))

    @property
    def doubt(self) -> str:
        if _TOOLS_FOLDER.search(self.path):
            return ""
        if self.is_in_a_package:
            return _OF_A_PACKAGE
        return "it lies among tests or examples" if self.is_an_example else ""

    @property
    def is_among_tests(self) -> bool:
        """Whether it is in a folder of tests, examples or documents. A lone test.py or README is not."""
        return bool(_EXAMPLE.search(posixpath.dirname(self._below_home)) or _HELPS_TESTS.search(self.path))


class Layer:
    """What was found in the files of one layer, or of a whole file system."""

    def __init__(self) -> None:
        self.files = 0
        self._hits: List[_Hit] = []
        self.authorized: List[bytes] = []
        self.cut_short: List[str] = []
        self._deleted: Set[str] = set()
        self._installed: Set[str] = set()  # as by `pip install --target`, where no folder's name says so
        self._published: Set[str] = set()  # the folders that hold a licence, as a library's sources do

    @property
    def hits(self) -> Iterator[_Hit]:
        for hit in self._hits:
            if hit.path in self._installed and not hit.path.endswith("/direct_url.json"):
                if not hit.match.doubt or hit.match.has_a_known_shape:
                    yield hit.with_doubt(_OF_A_PACKAGE)
            elif hit.match.has_a_known_shape and not self._is_a_librarys(_Place(hit.path)):
                yield hit.with_doubt("")
            else:
                yield hit

    def _is_a_librarys(self, place: _Place) -> bool:
        """Libraries' tests have tokens that open nothing. In anyone else's, one that looks real most likely is."""
        is_published = any(place.path.startswith(f"{folder}/") for folder in self._published)
        return bool(place.doubt) and (place.is_in_a_package or (place.is_among_tests and is_published))

    def add(self, path: str, file: IO[bytes]) -> None:
        """Reads one file, whose path begins with a slash."""
        self.files += 1
        place = _Place(path)
        if place.is_in_a_package and place.is_an_example:
            return
        text = _text_of(file)
        if not text:
            return
        self._hits += _hits_in(text, place)
        if path.endswith(".dist-info/RECORD") and not place.is_in_a_package:
            site = posixpath.dirname(posixpath.dirname(path))
            names = (line.partition(",")[0] for line in text.decode(errors="replace").splitlines())
            self._installed.update(posixpath.join(site, name) for name in names)
        if _LICENSE.search(path) and not place.is_in_a_package:
            self._published.add(posixpath.dirname(path))
        if "authorized_keys" in posixpath.basename(path):
            self.authorized += keys.authorized_keys(text)
        if not place.doubt and file.read(1):
            self.cut_short.append(path)

    def note_deleted(self, path: str) -> None:
        """Notes that this layer removes a file or a folder of the layers below."""
        self._deleted.add(path)

    def deletes(self, path: str) -> bool:
        while path not in self._deleted:
            if path == "/":
                return False
            path = posixpath.dirname(path)
        return True


def _hits_in(text: bytes, place: _Place) -> Iterator[_Hit]:
    path, doubt = place.path, place.doubt
    for match in rules.in_file(path, text, is_the_users=not doubt):
        if not doubt:
            yield _Hit(path, match)
        # Packages and examples are full of made-up passwords, which are not worth a warning.
        elif not match.doubt and match.kind != rules.PASSWORD_IN_AN_ADDRESS:
            yield _Hit(path, match._replace(doubt=doubt))
    for key, is_locked in keys.private_keys(text):
        yield _Hit(path, rules.Match(rules.PRIVATE_KEY, doubt or _doubt_about_key(path, is_locked)), key)


def _text_of(file: IO[bytes]) -> bytes:
    """The file's text, or nothing if it is a binary file."""
    start = file.read(_SAMPLE_BYTES)
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell writes
    if b"\0" in start and not is_wide:
        return b""
    text = start
    if len(start) == _SAMPLE_BYTES:
        text += file.read(MOST_MIB * 2**20 - _SAMPLE_BYTES)
    if is_wide:
        return text.decode("utf-16", "replace").encode()
    return text[len(codecs.BOM_UTF8) :] if text.startswith(codecs.BOM_UTF8) else text


def _doubt_about_key(path: str, is_locked: bool) -> str:
    if is_locked:
        return "it needs a passphrase"
    if _SERVERS_OWN_KEY.search(path):
        return f"it was made when its server was installed, {_SHARED}"
    if _UNPACKED_RELEASE.search(path) and not _TOOLS_FOLDER.search(path):
        return "it lies in what looks like a release's sources"
    return ""


def in_layers(layers: Sequence[Layer], history: Sequence[Dict[str, Any]]) -> List[Finding]:
    """The findings in an image's layers, the lowest first."""
    steps = [number for number, step in enumerate(history) if not step.get("empty_layer")]
    authorized = [key for layer in layers for key in layer.authorized]
    findings = []
    for index, layer in enumerate(layers):
        where, command = f"layer {index + 1} of {len(layers)}", ""
        if len(steps) == len(layers):  # a history need not be complete
            command = history[steps[index]].get("created_by") or ""
            where += f", from {_step_name(steps[index], command)}"
        for hit in layer.hits:
            deleting = [above for above in range(index + 1, len(layers)) if layers[above].deletes(hit.path)]
            deleted = f"; layer {deleting[0] + 1} only hides it" if deleting else ""
            # Without the layer's own step, a key's name has to say which step made it.
            commands = [command] if command else _steps_that_name(hit.path, history)
            findings.append(_finding(hit, f" ({where}{deleted})", authorized, commands))
    return list(dict.fromkeys(findings))


def in_files(files: Layer) -> List[Finding]:
    """The findings in a container's file system."""
    return list(dict.fromkeys(_finding(hit, "", files.authorized, []) for hit in files.hits))


def with_history(finding: Finding, history: Sequence[Dict[str, Any]]) -> Finding:
    """One of the findings of `in_files`, in doubt if it is a key that some step of the build has made by that name."""
    if finding.kind != rules.PRIVATE_KEY or finding.doubt:
        return finding
    return finding._replace(doubt=_doubt_if_made_by(_steps_that_name(finding.place, history)))


def _doubt_if_made_by(commands: Sequence[str]) -> str:
    return _MADE_BY_THE_BUILD if any(map(_MAKES_A_KEY.search, commands)) else ""


def _steps_that_name(path: str, history: Sequence[Dict[str, Any]]) -> List[str]:
    commands = (step.get("created_by") or "" for step in history)
    return [command for command in commands if posixpath.basename(path) in command]


def _finding(hit: _Hit, where: str, authorized: Sequence[bytes], commands: Sequence[str]) -> Finding:
    doubt = hit.match.doubt
    if hit.key and not doubt:
        if any(public in hit.key for public in authorized):
            doubt = f"the image accepts this key itself, as MPI needs, {_SHARED}"
        else:
            doubt = _doubt_if_made_by(commands)
    return Finding(hit.match.kind, rules.printable(hit.path) + where, doubt)


def files_cut_short(layers: Sequence[Layer]) -> List[str]:
    """A sentence that names the text files which were too long to read to their ends, if there are any."""
    paths = [rules.printable(path) for layer in layers for path in layer.cut_short]
    if not paths:
        return []
    return [f"Only the first {MOST_MIB} MiB were read of {some_of(paths)}."]


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def in_configuration(configuration: Dict[str, Any]) -> Iterator[Finding]:
    """The findings in the JSON that describes an image: its variables, labels, commands and build history."""
    config = configuration.get("config") or {}
    for variable in config.get("Env") or ():
        name, _, value = variable.partition("=")
        yield from _at(f"the variable {rules.printable(name)}", rules.in_variable(name, value))
    for name, value in (config.get("Labels") or {}).items():
        yield from _at(f"the label {rules.printable(name)}", rules.in_variable(name, value))
    commands: Dict[str, Optional[List[str]]] = {
        "ENTRYPOINT": config.get("Entrypoint"),
        "CMD": config.get("Cmd"),
        "HEALTHCHECK": (config.get("Healthcheck") or {}).get("Test"),
        "ONBUILD": config.get("OnBuild"),
    }
    for instruction, words in commands.items():
        yield from _at(f"the image's {instruction}", rules.in_command(" ".join(words or ())))
    for number, step in enumerate(configuration.get("history") or ()):
        command = step.get("created_by") or ""
        matches = rules.in_command(f"{command}\n{step.get('comment') or ''}")
        yield from _at(f"the history of {_step_name(number, command)}", matches)


def _at(place: str, matches: Sequence[rules.Match]) -> List[Finding]:
    return [Finding(match.kind, place, match.doubt) for match in matches]


def _step_name(number: int, command: str) -> str:
    """Names a step of the history by no more than its instruction, as the rest may be the secret."""
    instruction = _INSTRUCTION.match(command)
    return f"build step {number + 1}" + (f", {instruction.group(1)}" if instruction else "")
