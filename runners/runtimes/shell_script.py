"""Reading a start-up script, to learn which of its steps its author has allowed to fail."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# What a script does about a step's failure: it has a branch for that, or only for the step's success, or neither.
Guard = Literal["on failure", "on success", None]

# Commands that do nothing of what an image is for.
CHORE = re.compile(
    r"echo|printf|exit|return|break|continue|true|:|sleep|wait|date|cd|set|test|\["
    r"|ls|cp|mv|rm|ln|touch|mkdir|mktemp|chmod|chown|basename|dirname|readlink|realpath"
    r"|cat|head|tail|tee|grep|sed|sort|uniq|cut|tr|wc|id|whoami|hostname|uname|nproc"
)
_BASH = Language(tree_sitter_bash.language())
_BRANCHING = ("if_statement", "elif_clause", "while_statement")
_RUNS_OTHER_CODE = (".", "source", "eval")
_BEFORE_A_PROGRAM = ("exec", "command", "time")
_BUILT_IN = ("[", "test", ":", "true", "false", "echo", "printf", "read", "kill", "wait", "cd", "type", "hash", "let")
_ALWAYS_SUCCEEDS = ("tee", "cat", "ts", "sed", "tail", "logger")
_ENDS_BADLY = re.compile(r"(exit|return) +[1-9$\"].*")
_COUNTS_LINES = re.compile(r"wc\b|grep -\w*c")
_LITERAL = re.compile(r"[^$`*?~{\\]+")
_READS_THE_CODE = re.compile(r"\$\?|PIPESTATUS")
_SETS_A_FLAG = re.compile(r"(?P<name>\w+)=(1|true|\$\?)")
_KEEPS_A_JOB = re.compile(r'(\w+)="?\$!')
_KEEPS_THE_CODE = re.compile(r"(local +)?(?P<name>\w+)=\S+")


class _Sequel(NamedTuple):
    """What follows when a step fails."""

    guard: Guard
    skipped: list[Node]  # by `&&`
    later: list[Node]


def guard_of(script: str, words: Sequence[str]) -> Guard | Literal["expected", "skips work", "unknown"]:
    """How the script guards the command that has started a process with these words."""
    calls = _calls_with(_parse(script), words)
    if any(map(_is_counted, calls)):
        return "expected"
    if calls and all(map(_is_an_attempt, calls)):
        return "skips work"
    sequels = [sequel for call in calls for sequel in _sequels(call)]
    guards = {sequel.guard for sequel in sequels}
    # If several commands may be the one, the script has the benefit of the doubt.
    if "on failure" in guards:
        return "expected" if _tells_codes_apart(script) else "on failure"
    if "on success" in guards:
        return "skips work" if all(any(map(_has_work, sequel.skipped)) for sequel in sequels) else "on success"
    return None if calls else "unknown"


def tolerates(scripts: Sequence[str], program: str, line: int | None = None) -> bool:
    """Whether each call of the program is one such as `if PROGRAM` or `PROGRAM || true`, with work after it.

    With no work after it, the program is the job itself, and `|| true` only hides that it has failed. `line` is
    where the shell says that it was, which finds a call such as `"$program"`.
    """
    commands = [command for script in scripts for command in _commands(_parse(script))]
    mention = re.compile(rf"(?!echo |printf )(.*[\s/<>])?{re.escape(program)}(?![\w.-])", re.DOTALL)
    calls = [command for command in commands if mention.match(_text(_with_redirections(command)))]
    calls = calls or [one for one in commands if one.start_point.row + 1 == line and "$" in _text(one)]
    sequels = [sequel for call in calls for sequel in _sequels(call)]
    return bool(sequels) and all(map(_goes_on, sequels))


def awaited_by(script: str, words: Sequence[str]) -> list[str]:
    """The programs whose success would end the loops in which the script runs these words, and let it get to work."""
    root = _parse(script)
    functions = re.findall(r"(?m)^\s*(?:function +)?([\w-]+) *(?:\(\)|\{)", script)
    programs = []
    for call in _calls_with(root, words):
        loop = next((node for node in _and_above(call) if node.type == "while_statement"), None)
        condition = loop and loop.child_by_field_name("condition")
        if not (loop and condition) or "||" in _text(condition) or "break" in map(_name, _commands(loop)):
            continue
        if (loop.children[0].type == "until") != _text(condition).startswith("!"):
            programs += [_name(command) for command in _commands(condition)][:1]
    others = (*functions, *_BUILT_IN, *_BEFORE_A_PROGRAM, *_RUNS_OTHER_CODE)
    return [name for name in programs if _LITERAL.fullmatch(name) and name not in others]


def has_work_after_exec(script: str, words: Sequence[str]) -> bool:
    """Whether the `exec` that has run these words has work after it in the same block, which nothing can reach."""
    calls = [call for call in _calls_with(_parse(script), words) if _name(call) == "exec" and "$@" not in _text(call)]
    steps = list(map(_with_redirections, calls))
    steps = [step for step in steps if step.parent and step.parent.type in ("program", "compound_statement")]
    return bool(steps) and all(any(map(_has_work, _statements_after(step))) for step in steps)


def _is_counted(call: Node) -> bool:
    """Whether its lines are the result, as a linter's are, which exits with 1 if it has any to give."""
    step = _with_redirections(call)
    is_piped = step.parent is not None and step.parent.type == "pipeline"
    return is_piped and any(_COUNTS_LINES.match(_text(later)) for later in _following(step))


def _is_an_attempt(call: Node) -> bool:
    """Whether its success only ends a loop, as in `step && break`. The script never learns that all have failed."""
    step = _with_redirections(call)
    operator, on_success = _operator_after(step)
    if step.parent and step.parent.type == "if_statement" and _is_in_its_condition(step, step.parent):
        on_success = [node for node in _following(step) if node.type not in ("elif_clause", "else_clause")]
    elif operator != "&&":
        return False
    loops = [node.parent for node in _and_above(step) if node.type == "do_group" and node.parent]
    if any(sequel.guard == "on failure" for loop in loops[:1] for sequel in _sequels(loop)):
        return False  # as with `done || true`
    parts = [part for node in on_success for part in _below(node)]
    return "break" in map(_name, parts) and not any(part.type == "variable_assignment" for part in parts)


def _following(node: Node) -> Iterator[Node]:
    while node.next_named_sibling:
        node = node.next_named_sibling
        yield node


def _tells_codes_apart(script: str) -> bool:
    """Whether it compares an exit code with a number other than 0, as for a program whose 3 means "nothing to do"."""
    names = "|".join([r"\?", *re.findall(r"(\w+)=\$(?:\?|\{PIPESTATUS)", script)])
    code = rf'\$\{{?({names})\}}?"?'
    return bool(re.search(rf'{code} +(-[a-z]{{2}}|[=!]?=) +"?[1-9]|case "?{code} in', script))


def _goes_on(sequel: _Sequel) -> bool:
    if sequel.guard != "on failure" or any(map(_has_work, sequel.skipped)):
        return False
    for statement in sequel.later:
        if _has_work(statement):
            return True
        if statement.type in ("command", "compound_statement") and "exit" in map(_name, _commands(statement)):
            break
    return False


def _calls_with(script: Node, words: Sequence[str]) -> list[Node]:
    """The commands that fit the words best. A variable may stand for any of them."""
    names = set(map(_comparable, words))
    fits: dict[int, list[Node]] = {}
    for command in _commands(script):
        literals = set(map(_comparable, _literal_words(command))) - set(_BEFORE_A_PROGRAM)
        if literals <= names:
            fits.setdefault(len(literals), []).append(command)
    if any(map(_runs_unseen_code, _commands(script))):
        fits.pop(0, None)  # `"$@"` fits anything, but the call may be in that other code
    return fits[max(fits)] if fits else []


def _runs_unseen_code(command: Node) -> bool:
    """What `eval` runs is a plain step, unless a program writes it or a string of the script may hold its guard."""
    if _name(command) == "eval":
        return bool(re.search(r"\$\(|`", _text(command))) or any(map(_may_hold_a_guard, _below(_top(command))))
    return _name(command) in _RUNS_OTHER_CODE


def _may_hold_a_guard(node: Node) -> bool:
    return node.type in ("string", "raw_string") and bool(re.search(r"\|\||&&|\bthen\b", _text(node)))


def _sequels(step: Node, functions: Sequence[str] = (), is_lost: bool = False) -> Iterator[_Sequel]:
    """Climbs from a step to the top of its script. A step in a function has a sequel for each call of that.

    Once the exit code `is_lost`, no branch is taken for it.
    """
    guard: Guard = None
    skipped: list[Node] = []
    later: list[Node] = []
    for node in _and_above(step):
        if node.type == "function_definition":
            name = _text(node.child_by_field_name("name"))
            calls = [] if name in functions else [one for one in _commands(_top(node)) if _name(one) == name]
            for outer in (sequel for call in calls for sequel in _sequels(call, [*functions, name])):
                yield _Sequel(guard or outer.guard, skipped + outer.skipped, later + outer.later)
            return
        operator, right = _operator_after(node)
        if operator == "&&" and guard != "on failure" and not is_lost:
            guard = "on success"
            skipped += right
            continue
        is_lost = is_lost or node.type == "declaration_command"  # as in `export X=$(step)`
        if operator == "||":
            is_guarded = not (_gives_up(right[0]) or (is_lost and _has_work(right[0])))
        else:
            is_guarded = _is_tolerated(node) or (not is_lost and _is_tested(node))
        guard = "on failure" if is_guarded else guard
        is_lost = is_lost or _is_piped_to_a_log(node)
        later += right or _statements_after(node)
    yield _Sequel(guard, skipped, later)


def _operator_after(node: Node) -> tuple[str, list[Node]]:
    """The `&&` or `||` that follows, with its right side."""
    operator = node.next_sibling
    if operator and operator.type == "heredoc_redirect":  # which holds the rest of its first line
        operator = operator.child_by_field_name("operator")
    if operator and operator.type in ("&&", "||") and operator.next_sibling:
        return operator.type, [operator.next_sibling]
    return "", []


def _gives_up(handler: Node) -> bool:
    """Whether it is one such as `exit 1` or `die "..."`, which allows no failure, but only hands it on."""
    if flag := _SETS_A_FLAG.fullmatch(_text(handler)):
        return _is_for_the_exit_code(flag["name"], handler)
    functions = [one for one in _below(_top(handler)) if one.type == "function_definition"]
    bodies = {_text(one.child_by_field_name("name")): one.child_by_field_name("body") for one in functions}
    block = bodies.get(_name(handler)) or handler
    last = block.named_children[-1] if block.type == "compound_statement" and block.named_children else block
    return bool(_ENDS_BADLY.fullmatch(_text(last))) and not any(one.type == "if_statement" for one in _below(block))


def _is_for_the_exit_code(flag: str, assignment: Node) -> bool:
    """Whether `failed=1` serves only a later `exit`, which a subshell or a misspelt name may keep it from."""
    scope = next((node for node in _and_above(assignment) if node.type in ("pipeline", "subshell")), _top(assignment))
    endings = [command for command in _commands(_top(assignment)) if _ENDS_BADLY.fullmatch(_text(command))]
    in_endings = [node for ending in endings for node in _below(ending)]
    return bool(endings) and all(node in in_endings or _is_only_printed(node) for node in _readings_of(flag, scope))


def _only_gives_up(branch: Sequence[Node]) -> bool:
    """Whether it is one such as `echo failed; exit $?`, which means to hand the failure on, and may lose it."""
    statements = [one for node in branch for one in (node.named_children if node.type == "else_clause" else [node])]
    endings = [one for node in branch for one in _commands(node) if _name(one) in ("exit", "return")]
    if not endings or endings != statements[-1:] or any(map(_has_work, branch)):
        return False
    return bool(_ENDS_BADLY.fullmatch(_text(endings[0])))


def _is_piped_to_a_log(node: Node) -> bool:
    """A pipe ends with its last program's exit code. `grep` there still tells how the step went, and `tee` does not."""
    if not (node.parent and node.parent.type == "pipeline") or re.search("pipefail|PIPESTATUS", _text(_top(node))):
        return False
    last = [command for later in _following(node) for command in _commands(later)][-1:]
    return any(_name(command) in _ALWAYS_SUCCEEDS for command in last)


def _is_tested(node: Node) -> bool:
    """Whether the script branches on its exit code, at once or afterwards."""
    parent, following = node.parent, _statements_after(node)
    if parent and parent.type == "if_statement" and _is_in_its_condition(node, parent) and _only_gives_up(following):
        return False
    if node.type == "negated_command":
        return not _is_piped_to_a_log(node)  # `!` belongs to the whole pipe
    if following and _uses_the_code(following[0]):
        return True
    if node.next_sibling and node.next_sibling.type == "&":
        waits = [one for statement in following for one in _commands(statement) if _name(one) == "wait"]
        sequels = [one for wait in waits for one in _sequels(wait, is_lost=_is_for_another_job(wait, following[0]))]
        return any(sequel.guard == "on failure" for sequel in sequels)
    return bool(parent and parent.type in _BRANCHING and _is_in_its_condition(node, parent))


def _is_for_another_job(wait: Node, after_the_job: Node) -> bool:
    """`wait` ends with the exit code of the last job that it names, and with 0 if it names none."""
    arguments = list(map(_text, wait.children_by_field_name("argument")))
    if "-n" in arguments:
        return False
    if not arguments or "[@]" in arguments[-1]:
        return True
    others = set(_KEEPS_A_JOB.findall(_text(_top(wait)))) - set(_KEEPS_A_JOB.findall(_text(after_the_job)))
    return arguments[-1].strip('"${}') in others


def _uses_the_code(statement: Node) -> bool:
    """Whether it reads `$?`, and the script then does more with that than to print it."""
    if not _READS_THE_CODE.search(_text(statement)) or _is_only_printed(statement):
        return False
    kept = _KEEPS_THE_CODE.fullmatch(_text(statement))
    return not (kept and all(map(_is_only_printed, _readings_of(kept["name"], _top(statement)))))


def _readings_of(variable: str, script: Node) -> list[Node]:
    mentions = [node for node in _below(script) if not node.children and _text(node) == variable]
    return [node for node in mentions if not _text(node.parent).startswith(f"{variable}=")]


def _is_only_printed(node: Node) -> bool:
    """An `echo` into a file or a pipe may be for another program to read."""
    command = next((one for one in _and_above(node) if one.type == "command"), None)
    if not command or _name(command) not in ("echo", "printf"):
        return False
    step = _with_redirections(command)
    is_handed_on = step.parent is not None and step.parent.type in ("pipeline", "command_substitution")
    return not is_handed_on and (step == command or _text(step).endswith(">&2"))


def _is_in_its_condition(node: Node, branching: Node) -> bool:
    body = next((child for child in branching.children if child.type in ("then", "do_group")), branching)
    return node.end_byte <= body.start_byte


def _is_tolerated(node: Node) -> bool:
    """Whether the script looks at the output instead, or says that it does not mind a failure."""
    script = _text(_top(node))
    if node.type == "variable_assignment":
        name = re.escape(_text(node.child_by_field_name("name")))
        return bool(re.search(rf"(\[|test |case )[^\n;]*\$\{{?{name}\b|\$\{{{name}:?[-=]", script))
    if node.type == "command_substitution":
        return bool(re.search(r"2> ?/dev/null", _text(node)))
    if node.type == "test_command":
        return True
    settings = [_text(one) for one in _commands(_top(node)) if one.end_byte <= node.start_byte]
    return re.findall(r"(?m)^set ([-+])[a-z]*e", "\n".join(settings))[-2:] == ["-", "+"]


def _statements_after(node: Node) -> list[Node]:
    """Those of the same block that run once this one has failed."""
    parent = node.parent
    if parent is None or parent.type in ("pipeline", "command", "redirected_statement", "case_statement"):
        return []
    following = [one for one in parent.named_children if one.start_byte >= node.end_byte and one.type != "comment"]
    other_branches = [one for one in following if one.type in ("elif_clause", "else_clause")]
    is_a_failed_condition = parent.type in _BRANCHING and _is_in_its_condition(node, parent)
    if is_a_failed_condition and node.type != "negated_command" and parent.children[0].type != "until":
        return other_branches
    return [one for one in following if one not in other_branches]


def _has_work(statement: Node) -> bool:
    return any(not CHORE.fullmatch(_name(command)) for command in _commands(statement))


@lru_cache(maxsize=32)
def _parse(script: str) -> Node:
    return Parser(_BASH).parse(script.encode(errors="replace")).root_node


def _commands(node: Node) -> Iterator[Node]:
    return (one for one in _below(node) if one.type == "command")


def _below(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.children)


def _and_above(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _top(node: Node) -> Node:
    return list(_and_above(node))[-1]


def _with_redirections(command: Node) -> Node:
    parent = command.parent
    return parent if parent and parent.type == "redirected_statement" else command


def _literal_words(command: Node) -> list[str]:
    words = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    texts = list(map(_text, words))
    if _name(command) == "eval":  # which splits its arguments again
        texts = re.sub("[\"']", "", " ".join(texts[1:])).partition(">")[0].removesuffix(" 2").split()
    return list(filter(_LITERAL.fullmatch, texts))


def _comparable(word: str) -> str:
    """The same for a word of a script as for what its program receives."""
    return posixpath.basename(re.sub("[\"']", "", word))


def _name(command: Node) -> str:
    return _text(command.child_by_field_name("name"))


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
