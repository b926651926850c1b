"""Reading a start-up script, to learn which of its steps its author has allowed to fail."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import Literal

from tree_sitter import Node

from dlmatrix.runners.runtimes.shell_guards import Guard, Sequel, sequels_of
from dlmatrix.runners.runtimes.shell_syntax import (
    and_above,
    below,
    commands_in,
    has_work,
    is_in_its_condition,
    name_of,
    operator_after,
    parse,
    siblings_after,
    statements_after,
    text_of,
    top_of,
    with_redirections,
)

_RUNS_OTHER_CODE = (".", "source", "eval")
_BEFORE_A_PROGRAM = ("exec", "command", "time")
_BUILT_IN = ("[", "test", ":", "true", "false", "echo", "printf", "read", "kill", "wait", "cd", "type", "hash", "let")
_COUNTS_LINES = re.compile(r"wc\b|grep -\w*c")
_LITERAL = re.compile(r"[^$`*?~{\\]+")


def guard_of(script: str, words: Sequence[str]) -> Guard | Literal["expected", "skips work", "unknown"]:
    """How the script guards the command that has started a process with these words."""
    calls = _calls_with(parse(script), words)
    if any(map(_is_counted, calls)):
        return "expected"
    if calls and all(map(_is_an_attempt, calls)):
        return "skips work"
    sequels = [sequel for call in calls for sequel in sequels_of(call)]
    guards = {sequel.guard for sequel in sequels}
    # If several commands may be the one, the script has the benefit of the doubt.
    if "on failure" in guards:
        return "expected" if _tells_codes_apart(script) else "on failure"
    if "on success" in guards:
        return "skips work" if all(any(map(has_work, sequel.skipped)) for sequel in sequels) else "on success"
    return None if calls else "unknown"


def tolerates(scripts: Sequence[str], program: str, line: int | None = None) -> bool:
    """Whether each call of the program is one such as `if PROGRAM` or `PROGRAM || true`, with work after it.

    With no work after it, the program is the job itself, and `|| true` only hides that it has failed. `line` is
    where the shell says that it was, which finds a call such as `"$program"`.
    """
    commands = [command for script in scripts for command in commands_in(parse(script))]
    mention = re.compile(rf"(?!echo |printf )(.*[\s/<>])?{re.escape(program)}(?![\w.-])", re.DOTALL)
    calls = [command for command in commands if mention.match(text_of(with_redirections(command)))]
    calls = calls or [one for one in commands if one.start_point.row + 1 == line and "$" in text_of(one)]
    sequels = [sequel for call in calls for sequel in sequels_of(call)]
    return bool(sequels) and all(map(_goes_on, sequels))


def awaited_by(script: str, words: Sequence[str]) -> list[str]:
    """The programs whose success would end the loops in which the script runs these words, and let it get to work."""
    root = parse(script)
    functions = re.findall(r"(?m)^\s*(?:function +)?([\w-]+) *(?:\(\)|\{)", script)
    programs = []
    for call in _calls_with(root, words):
        loop = next((node for node in and_above(call) if node.type == "while_statement"), None)
        condition = loop and loop.child_by_field_name("condition")
        if not (loop and condition) or "||" in text_of(condition) or "break" in map(name_of, commands_in(loop)):
            continue
        if (loop.children[0].type == "until") != text_of(condition).startswith("!"):
            programs += [name_of(command) for command in commands_in(condition)][:1]
    others = (*functions, *_BUILT_IN, *_BEFORE_A_PROGRAM, *_RUNS_OTHER_CODE)
    return [name for name in programs if _LITERAL.fullmatch(name) and name not in others]


def has_work_after_exec(script: str, words: Sequence[str]) -> bool:
    """Whether the `exec` that has run these words has work after it in the same block, which nothing can reach."""
    calls = [
        call for call in _calls_with(parse(script), words) if name_of(call) == "exec" and "$@" not in text_of(call)
    ]
    steps = list(map(with_redirections, calls))
    steps = [step for step in steps if step.parent and step.parent.type in ("program", "compound_statement")]
    return bool(steps) and all(any(map(has_work, statements_after(step))) for step in steps)


def _is_counted(call: Node) -> bool:
    """Whether its lines are the result, as a linter's are, which exits with 1 if it has any to give."""
    step = with_redirections(call)
    is_piped = step.parent is not None and step.parent.type == "pipeline"
    return is_piped and any(_COUNTS_LINES.match(text_of(later)) for later in siblings_after(step))


def _is_an_attempt(call: Node) -> bool:
    """Whether its success only ends a loop, as in `step && break`. The script never learns that all have failed."""
    step = with_redirections(call)
    operator, on_success = operator_after(step)
    if step.parent and step.parent.type == "if_statement" and is_in_its_condition(step, step.parent):
        on_success = [node for node in siblings_after(step) if node.type not in ("elif_clause", "else_clause")]
    elif operator != "&&":
        return False
    loops = [node.parent for node in and_above(step) if node.type == "do_group" and node.parent]
    if any(sequel.guard == "on failure" for loop in loops[:1] for sequel in sequels_of(loop)):
        return False  # as with `done || true`
    parts = [part for node in on_success for part in below(node)]
    return "break" in map(name_of, parts) and not any(part.type == "variable_assignment" for part in parts)


def _tells_codes_apart(script: str) -> bool:
    """Whether it compares an exit code with a number other than 0, as for a program whose 3 means "nothing to do"."""
    names = "|".join([r"\?", *re.findall(r"(\w+)=\$(?:\?|\{PIPESTATUS)", script)])
    code = rf'\$\{{?({names})\}}?"?'
    return bool(re.search(rf'{code} +(-[a-z]{{2}}|[=!]?=) +"?[1-9]|case "?{code} in', script))


def _goes_on(sequel: Sequel) -> bool:
    if sequel.guard != "on failure" or any(map(has_work, sequel.skipped)):
        return False
    for statement in sequel.later:
        if has_work(statement):
            return True
        if statement.type in ("command", "compound_statement") and "exit" in map(name_of, commands_in(statement)):
            break
    return False


def _calls_with(script: Node, words: Sequence[str]) -> list[Node]:
    """The commands that fit the words best. A variable may stand for any of them."""
    names = set(map(_comparable, words))
    fits: dict[int, list[Node]] = {}
    for command in commands_in(script):
        literals = set(map(_comparable, _literal_words(command))) - set(_BEFORE_A_PROGRAM)
        if literals <= names:
            fits.setdefault(len(literals), []).append(command)
    if any(map(_runs_unseen_code, commands_in(script))):
        fits.pop(0, None)  # `"$@"` fits anything, but the call may be in that other code
    return fits[max(fits)] if fits else []


def _runs_unseen_code(command: Node) -> bool:
    """What `eval` runs is a plain step, unless a program writes it or a string of the script may hold its guard."""
    if name_of(command) == "eval":
        return bool(re.search(r"\$\(|`", text_of(command))) or any(map(_may_hold_a_guard, below(top_of(command))))
    return name_of(command) in _RUNS_OTHER_CODE


def _may_hold_a_guard(node: Node) -> bool:
    return node.type in ("string", "raw_string") and bool(re.search(r"\|\||&&|\bthen\b", text_of(node)))


def _literal_words(command: Node) -> list[str]:
    words = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    texts = list(map(text_of, words))
    if name_of(command) == "eval":  # which splits its arguments again
        texts = re.sub("[\"']", "", " ".join(texts[1:])).partition(">")[0].removesuffix(" 2").split()
    return list(filter(_LITERAL.fullmatch, texts))


def _comparable(word: str) -> str:
    """The same for a word of a script as for what its program receives."""
    return posixpath.basename(re.sub("[\"']", "", word))
