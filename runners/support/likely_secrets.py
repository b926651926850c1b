"""Hiding whatever may be a secret in an image's command, entrypoint and labels.

Nobody has told us these secrets, so this goes by names and by looks. When in doubt it hides, which costs a reader
only a word of the release notes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from dlmatrix.matrix.results.text import HIDDEN, without_logins

_BETWEEN_ARGUMENTS = "\0"  # which no argument can hold
_SHORTEST_VALUE = 6  # of a variable. A shorter one is a switch, such as "false"

# As in HF_TOKEN, --api-key, --requirepass and `wandb login`, but not in --tokenizer or `bash --login`.
_NAME = (
    r"(?i:(?:token|secret|pass(?:word|wd|phrase)?|pwd|key|credential)s?|auth(?:orization)?|bearer"
    r"|(?<![a-z])pat|(?<!-)login)(?![a-z])[\w.-]{0,40}"
)
_PORT = r"(?:[\d:]+|\$\{?[A-Z_]+\}?)(?![^\s\0])"
_AFTER_A_NAME = [
    re.compile(rf"""({_NAME}\\?["']?[=:\s])[^\0]+"""),  # the rest of the argument, which may be a whole script
    re.compile(rf"({_NAME}[=:]?\0)(?!--).+?(?=\0--|\Z)", re.DOTALL),  # the arguments up to the next long option
    re.compile(r"((?<![^\s\0])(?:-u|--user)[=\s\0]?[^\s\0:]{1,100}:)(?!\d+(?![^\s\0]))[^\0]+"),  # curl's, not UID:GID
    re.compile(rf"((?<![^\s\0])-p[\s\0]?)(?![\s\0/.~]|{_PORT})[^\0]+"),  # mysql's, not a folder or a port
]
_LONG_WORD = re.compile(r"[\w+/-]{12,}")
_PLAINLY_GENERATED = re.compile(r"[A-Za-z0-9]{20}|(-[0-9a-fA-F]{4}){3}-|gl[a-z]{1,3}t-[\w-]{20}|dckr_")
_CHANGE_OF_KIND = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z][a-z0-9]|[0-9][A-Za-z])")
_NAMES_A_HASH = re.compile(r"(?i)(revision|commit|digest|ref|sha|hash)$")
_HASH = re.compile(r"(sha256:)?[0-9a-f]+")


def shown_command(arguments: Sequence[str], variables: Iterable[str]) -> tuple[str, ...]:
    """The arguments as they may be stored and printed. `variables` are the image's own, each as NAME=VALUE."""
    if not arguments:
        return ()
    text = _BETWEEN_ARGUMENTS.join(map(without_logins, arguments))
    return tuple(_shown(text, variables).split(_BETWEEN_ARGUMENTS))


def shown_label(name: str, value: str, variables: Iterable[str]) -> str:
    """The label's value as it may be stored and printed."""
    if value and re.search(_NAME, name):
        return HIDDEN
    if _NAMES_A_HASH.search(name) and _HASH.fullmatch(value):
        return value
    return _shown(without_logins(value), variables)


def _shown(text: str, variables: Iterable[str]) -> str:
    for variable in variables:
        name, _, value = variable.partition("=")
        if len(value) >= _SHORTEST_VALUE and re.search(_NAME, name):
            text = text.replace(value, HIDDEN)
    for pattern in _AFTER_A_NAME:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return _LONG_WORD.sub(lambda word: HIDDEN if _looks_generated(word[0]) else word[0], text)


def _looks_generated(word: str) -> bool:
    """In a random word, small letters, capitals and digits take turns far more often than in a name or a path."""
    changes = len(_CHANGE_OF_KIND.findall(word))
    return bool(_PLAINLY_GENERATED.search(word)) or changes >= max(5, len(word) / 4)
