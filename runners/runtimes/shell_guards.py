"""What a shell script does when one of its steps fails: whether it has a branch for that, and what it runs next."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tree_sitter import Node

from dlmatrix.runners.runtimes.shell_syntax import (
    BRANCHING,
    and_above,
    below,
    commands_in,
    has_work,
    is_in_its_condition,
    name_of,
    operator_after,
    siblings_after,
    statements_after,
    text_of,
    top_of,
    with_redirections,
)

# What a script does about a step's failure: it has a branch for that, or only for the step's success, or neither.
Guard = Literal["on failure", "on success", None]
_ALWAYS_SUCCEEDS = ("tee", "cat", "ts", "sed", "tail", "logger")
_ENDS_BADLY = re.compile(r"(exit|return) +[1-9$\"].*")
_READS_THE_CODE = re.compile(r"\$\?|PIPESTATUS")
_SETS_A_FLAG = re.compile(r"(?P<name>\w+)=(1|true|\$\?)")
_KEEPS_A_JOB = re.compile(r'(\w+)="?\$!')
_KEEPS_THE_CODE = re.compile(r"(local +)?(?P<name>\w+)=\S+")


class Sequel(NamedTuple):
    """What follows when a step fails."""

    guard: Guard
    skipped: list[Node]  # by `&&`
    later: list[Node]


def sequels_of(step: Node, functions: Sequence[str] = (), is_lost: bool = False) -> Iterator[Sequel]:
    """Climbs from a step to the top of its script. A step in a function has a sequel for each call of that.

    Once the exit code `is_lost`, no branch is taken for it.
    """
    guard: Guard = None
    skipped: list[Node] = []
    later: list[Node] = []
    for node in and_above(step):
        if node.type == "function_definition":
            name = text_of(node.child_by_field_name("name"))
            calls = [] if name in functions else [one for one in commands_in(top_of(node)) if name_of(one) == name]
            for outer in (sequel for call in calls for sequel in sequels_of(call, [*functions, name])):
                yield Sequel(guard or outer.guard, skipped + outer.skipped, later + outer.later)
            return
        operator, right = operator_after(node)
        if operator == "&&" and guard != "on failure" and not is_lost:
            guard = "on success"
            skipped += right
            continue
        is_lost = is_lost or node.type == "declaration_command"  # as in `export X=$(step)`
        if operator == "||":
            is_guarded = not (_gives_up(right[0]) or (is_lost and has_work(right[0])))
        else:
            is_guarded = _is_tolerated(node) or (not is_lost and _is_tested(node))
        guard = "on failure" if is_guarded else guard
        is_lost = is_lost or _is_piped_to_a_log(node)
        later += right or statements_after(node)
    yield Sequel(guard, skipped, later)


def _gives_up(handler: Node) -> bool:
    """Whether it is one such as `exit 1` or `die "..."`, which allows no failure, but only hands it on."""
    if flag := _SETS_A_FLAG.fullmatch(text_of(handler)):
        return _is_for_the_exit_code(flag["name"], handler)
    functions = [one for one in below(top_of(handler)) if one.type == "function_definition"]
    bodies = {text_of(one.child_by_field_name("name")): one.child_by_field_name("body") for one in functions}
    block = bodies.get(name_of(handler)) or handler
    last = block.named_children[-1] if block.type == "compound_statement" and block.named_children else block
    return bool(_ENDS_BADLY.fullmatch(text_of(last))) and not any(one.type == "if_statement" for one in below(block))


def _is_for_the_exit_code(flag: str, assignment: Node) -> bool:
    """Whether `failed=1` serves only a later `exit`, which a subshell or a misspelt name may keep it from."""
    scope = next((node for node in and_above(assignment) if node.type in ("pipeline", "subshell")), top_of(assignment))
    endings = [command for command in commands_in(top_of(assignment)) if _ENDS_BADLY.fullmatch(text_of(command))]
    in_endings = [node for ending in endings for node in below(ending)]
    return bool(endings) and all(node in in_endings or _is_only_printed(node) for node in _readings_of(flag, scope))


def _only_gives_up(branch: Sequence[Node]) -> bool:
    """Whether it is one such as `echo failed; exit $?`, which means to hand the failure on, and may lose it."""
    statements = [one for node in branch for one in (node.named_children if node.type == "else_clause" else [node])]
    endings = [one for node in branch for one in commands_in(node) if name_of(one) in ("exit", "return")]
    if not endings or endings != statements[-1:] or any(map(has_work, branch)):
        return False
    return bool(_ENDS_BADLY.fullmatch(text_of(endings[0])))


def _is_piped_to_a_log(node: Node) -> bool:
    """A pipe ends with its last program's exit code. `grep` there still tells how the step went, and `tee` does not."""
    if not (node.parent and node.parent.type == "pipeline") or re.search("pipefail|PIPESTATUS", text_of(top_of(node))):
        return False
    last = [command for later in siblings_after(node) for command in commands_in(later)][-1:]
    return any(name_of(command) in _ALWAYS_SUCCEEDS for command in last)


def _is_tested(node: Node) -> bool:
    """Whether the script branches on its exit code, at once or afterwards."""
    parent, following = node.parent, statements_after(node)
    if parent and parent.type == "if_statement" and is_in_its_condition(node, parent) and _only_gives_up(following):
        return False
    if node.type == "negated_command":
        return not _is_piped_to_a_log(node)  # `!` belongs to the whole pipe
    if following and _uses_the_code(following[0]):
        return True
    if node.next_sibling and node.next_sibling.type == "&":
        waits = [one for statement in following for one in commands_in(statement) if name_of(one) == "wait"]
        sequels = [one for wait in waits for one in sequels_of(wait, is_lost=_is_for_another_job(wait, following[0]))]
        return any(sequel.guard == "on failure" for sequel in sequels)
    return bool(parent and parent.type in BRANCHING and is_in_its_condition(node, parent))


def _is_for_another_job(wait: Node, after_the_job: Node) -> bool:
    """`wait` ends with the exit code of the last job that it names, and with 0 if it names none."""
    arguments = list(map(text_of, wait.children_by_field_name("argument")))
    if "-n" in arguments:
        return False
    if not arguments or "[@]" in arguments[-1]:
        return True
    others = set(_KEEPS_A_JOB.findall(text_of(top_of(wait)))) - set(_KEEPS_A_JOB.findall(text_of(after_the_job)))
    return arguments[-1].strip('"${}') in others


def _uses_the_code(statement: Node) -> bool:
    """Whether it reads `$?`, and the script then does more with that than to print it."""
    if not _READS_THE_CODE.search(text_of(statement)) or _is_only_printed(statement):
        return False
    kept = _KEEPS_THE_CODE.fullmatch(text_of(statement))
    return not (kept and all(map(_is_only_printed, _readings_of(kept["name"], top_of(statement)))))


def _readings_of(variable: str, script: Node) -> list[Node]:
    mentions = [node for node in below(script) if not node.children and text_of(node) == variable]
    return [node for node in mentions if not text_of(node.parent).startswith(f"{variable}=")]


def _is_only_printed(node: Node) -> bool:
    """An `echo` into a file or a pipe may be for another program to read."""
    command = next((one for one in and_above(node) if one.type == "command"), None)
    if not command or name_of(command) not in ("echo", "printf"):
        return False
    step = with_redirections(command)
    is_handed_on = step.parent is not None and step.parent.type in ("pipeline", "command_substitution")
    return not is_handed_on and (step == command or text_of(step).endswith(">&2"))


def _is_tolerated(node: Node) -> bool:
    """Whether the script looks at the output instead, or says that it does not mind a failure."""
    script = text_of(top_of(node))
    if node.type == "variable_assignment":
        name = re.escape(text_of(node.child_by_field_name("name")))
        return bool(re.search(rf"(\[|test |case )[^\n;]*\$\{{?{name}\b|\$\{{{name}:?[-=]", script))
    if node.type == "command_substitution":
        return bool(re.search(r"2> ?/dev/null", text_of(node)))
    if node.type == "test_command":
        return True
    settings = [text_of(one) for one in commands_in(top_of(node)) if one.end_byte <= node.start_byte]
    return re.findall(r"(?m)^set ([-+])[a-z]*e", "\n".join(settings))[-2:] == ["-", "+"]
