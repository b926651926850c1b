"""Reading a start-up script, to learn which of its steps its author has allowed to fail."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile

# Quoted text is kept whole, so that `echo "a; b"` is one command.
_COMMAND = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|[<>]&|&>|&&|[^\n;&])+""")
_COMMENT = re.compile(r"(^|\s)#.*")
_KEYWORDS = re.compile(r"^((then|else|do|fi|done|esac|[{}()])(\s+|$))*")
_CONDITION = re.compile(r"(el)?if\s")
_ENDS_A_BRANCH = re.compile(r"(else|fi)\b")
_EXITS = re.compile(r"(^|\|\||[{&])\s*exit\b")
_CHORE = re.compile(
    r"(echo|printf|exit|return|true|:|sleep|wait|date|ls|cat|tail|cp|mv|rm|touch|mkdir|cd|export|set|if|elif|test|\[+)"
    r"(\s|$)|\w+=\S*$|$"
)


def tolerates(scripts: Sequence[str], program: str) -> bool:
    """Whether each call of the program is one such as `if PROGRAM` or `PROGRAM || true`, with work after it.

    With no work after it, the program is the job itself, and `|| true` only hides that it has failed.
    """
    verdicts = [verdict for script in scripts for verdict in _goes_on_after_each_call(script, program)]
    return bool(verdicts) and all(verdicts) and program != "[["  # which was to be a test, and dash lacks


def _goes_on_after_each_call(script: str, program: str) -> Iterator[bool]:
    commands = [command.strip() for command in _COMMAND.findall(_COMMENT.sub("", script.replace("\\\n", " ")))]
    call = re.compile(rf"(?!echo |printf )(.*[\s(`/])?{re.escape(program)}(?![\w.-])")
    for number, command in enumerate(map(_without_keywords, commands)):
        if found := call.match(command):
            yield _goes_on(command, command[found.end() :], commands[number + 1 :])


def retried_in(scripts: Sequence[str]) -> list[str]:
    """The words of the commands that are repeated until they succeed, as in `until python seed.py`."""
    script = _COMMENT.sub("", "\n".join(scripts))
    if re.search(r"\b(break|exit 0)\b", script):
        return []
    words = " ".join(re.findall(r"\b(?:until|while +!) +([^\n;|]+)", script)).split()
    return [word for word in words if script.count(word) == words.count(word)]


def _goes_on(command: str, after_the_program: str, later: list[str]) -> bool:
    if not _CONDITION.match(command):
        on_success, guard, on_failure = after_the_program.partition("||")
        skips_work = any(map(_is_work, on_success.split("&&")[1:]))
        return bool(guard) and not skips_work and _comes_to_work([on_failure.strip(), *later])
    if "!" not in command.split():  # so the first branch is skipped
        later = list(dropwhile(lambda one: not _ENDS_A_BRANCH.match(one), later))
    return _comes_to_work(later)


def _comes_to_work(commands: list[str]) -> bool:
    for command in map(_without_keywords, commands):
        if _is_work(command):
            return True
        if _EXITS.search(command):
            break
    return False


def _is_work(command: str) -> bool:
    return not _CHORE.match(command.strip())


def _without_keywords(command: str) -> str:
    return _KEYWORDS.sub("", command)
