"""Finding one's way in the syntax tree of a shell script."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# Commands that do nothing of what an image is for.
CHORE = re.compile(
    r"echo|printf|exit|return|break|continue|true|:|sleep|wait|date|cd|set|test|\["
    r"|ls|cp|mv|rm|ln|touch|mkdir|mktemp|chmod|chown|basename|dirname|readlink|realpath"
    r"|cat|head|tail|tee|grep|sed|sort|uniq|cut|tr|wc|id|whoami|hostname|uname|nproc"
)
_BASH = Language(tree_sitter_bash.language())
BRANCHING = ("if_statement", "elif_clause", "while_statement")


def siblings_after(node: Node) -> Iterator[Node]:
    while node.next_named_sibling:
        node = node.next_named_sibling
        yield node


def operator_after(node: Node) -> tuple[str, list[Node]]:
    """The `&&` or `||` that follows, with its right side."""
    operator = node.next_sibling
    if operator and operator.type == "heredoc_redirect":  # which holds the rest of its first line
        operator = operator.child_by_field_name("operator")
    if operator and operator.type in ("&&", "||") and operator.next_sibling:
        return operator.type, [operator.next_sibling]
    return "", []


def is_in_its_condition(node: Node, branching: Node) -> bool:
    body = next((child for child in branching.children if child.type in ("then", "do_group")), branching)
    return node.end_byte <= body.start_byte


def statements_after(node: Node) -> list[Node]:
    """Those of the same block that run once this one has failed."""
    parent = node.parent
    if parent is None or parent.type in ("pipeline", "command", "redirected_statement", "case_statement"):
        return []
    following = [one for one in parent.named_children if one.start_byte >= node.end_byte and one.type != "comment"]
    other_branches = [one for one in following if one.type in ("elif_clause", "else_clause")]
    is_a_failed_condition = parent.type in BRANCHING and is_in_its_condition(node, parent)
    if is_a_failed_condition and node.type != "negated_command" and parent.children[0].type != "until":
        return other_branches
    return [one for one in following if one not in other_branches]


def has_work(statement: Node) -> bool:
    return any(not CHORE.fullmatch(name_of(command)) for command in commands_in(statement))


@lru_cache(maxsize=32)
def parse(script: str) -> Node:
    return Parser(_BASH).parse(script.encode(errors="replace")).root_node


def commands_in(node: Node) -> Iterator[Node]:
    return (one for one in below(node) if one.type == "command")


def below(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.children)


def and_above(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def top_of(node: Node) -> Node:
    return list(and_above(node))[-1]


def with_redirections(command: Node) -> Node:
    parent = command.parent
    return parent if parent and parent.type == "redirected_statement" else command


def name_of(command: Node) -> str:
    return text_of(command.child_by_field_name("name"))


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
