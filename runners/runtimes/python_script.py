"""Reading a Python program that starts others, to learn whether it looks at how they end."""

from __future__ import annotations

import ast
import posixpath
import re

_RAISES_NOTHING = re.compile(r"os\.system|subprocess\.(call|run)")
_GIVES_THE_CODE = re.compile(r"\.(wait|poll|communicate)$")
_STARTS_A_PROGRAM = re.compile(r"os\.(system|popen)|subprocess\.(call|run|check_\w+|Popen|get\w+)")


def ignores(source: str, step: str) -> bool:
    """Whether it starts the step, a script or a module, only in a statement such as `os.system("python a.py")`."""
    name = posixpath.basename(step)
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # as it is for a newer Python than ours
        return False
    starts = [
        node for node in nodes if isinstance(node, ast.Call) and _STARTS_A_PROGRAM.fullmatch(ast.unparse(node.func))
    ]
    # If no call has the name, it may come from a variable, as in a loop over several steps.
    calls = [call for call in starts if name in ast.unparse(call)] or starts
    discarded = [node.value for node in nodes if isinstance(node, ast.Expr)]
    discarded += [node.elt for node in discarded if isinstance(node, ast.ListComp)]
    waits = [node for node in nodes if isinstance(node, ast.Call) and _GIVES_THE_CODE.search(ast.unparse(node.func))]
    only_waits = "returncode" not in source and bool(waits) and all(wait in discarded for wait in waits)

    def is_ignored(call: ast.Call) -> bool:
        if ast.unparse(call.func) == "subprocess.Popen":
            return only_waits
        return call in discarded and _raises_nothing(call)

    return name in source and bool(calls) and all(map(is_ignored, calls))


def ignores_its_workers(source: str) -> bool:
    """Whether it starts processes of multiprocessing's, whose `join` raises nothing, and never asks how they ended."""
    return "multiprocessing" in source and "Process(" in source and "exitcode" not in source


def _raises_nothing(call: ast.Call) -> bool:
    """An explicit `check=False` says that the step may fail, as `|| true` does in a shell."""
    has_a_check = any(keyword.arg in ("check", None) for keyword in call.keywords)
    return bool(_RAISES_NOTHING.fullmatch(ast.unparse(call.func))) and not has_a_check
