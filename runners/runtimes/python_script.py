"""Reading a Python program that starts others, to learn whether it looks at how they end."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Sequence

_RAISES_NOTHING = re.compile(r"os\.system|subprocess\.(call|run)")
_WAITS = re.compile(r"\.(wait|poll|communicate)$")
# An `exit` that has worked leaves no failure to look for. Given os.system's 256, it ends with 0.
_DECIDES_NOTHING = re.compile(r"print|(sys\.)?exit|SystemExit|(?i:_?log\w*)\.(debug|info)")
_STARTS_A_PROGRAM = re.compile(r"os\.(system|popen)|subprocess\.(call|run|check_\w+|Popen|get\w+)")


def ignores(source: str, step: str) -> bool:
    """Whether it starts the step, a script or a module, and nothing that it does depends on how that ends."""
    name = posixpath.basename(step)
    try:
        code = _Code(ast.parse(source))
    except (SyntaxError, ValueError):  # as it is for a newer Python than ours
        return False
    starts = [call for call in code.calls if _STARTS_A_PROGRAM.fullmatch(ast.unparse(call.func))]
    # If no call has the name, it may come from a variable, as in a loop over several steps.
    calls = [call for call in starts if name in ast.unparse(call)] or starts
    # Processes are often kept in a list, so any `wait` may be this one's.
    waits = [call for call in code.calls if _WAITS.search(ast.unparse(call.func))]
    codes = [node for node in code.nodes if isinstance(node, ast.Attribute) and node.attr == "returncode"]

    def is_ignored(call: ast.Call) -> bool:
        if ast.unparse(call.func) == "subprocess.Popen":
            return bool(waits) and all(map(code.drops, [*waits, *codes]))
        return _raises_nothing(call) and code.drops(call)

    return name in source and bool(calls) and all(map(is_ignored, calls))


class _Code:
    """A program's syntax tree, which can be read upwards."""

    def __init__(self, tree: ast.Module) -> None:
        self.nodes = list(ast.walk(tree))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self._parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def drops(self, value: ast.AST) -> bool:
        """Whether a value is at most printed or given to `exit`, wherever it is assigned or returned."""
        values = [value]
        for one in values:
            onward = self._onward_from(one)
            if onward is None:
                return False
            values += [node for node in onward if node not in values]
        return True

    def _onward_from(self, value: ast.AST) -> Sequence[ast.AST] | None:
        """The expressions that hold this value next, or None if it is put to use."""
        match parent := self._parents[value]:
            case ast.Expr():
                return []
            case ast.Call() if _DECIDES_NOTHING.fullmatch(ast.unparse(parent.func)):
                return []
            case ast.FormattedValue() | ast.JoinedStr() | ast.Attribute(attr="returncode" | "stdout" | "stderr"):
                return [parent]
            case ast.Attribute(attr="decode" | "strip"):
                return [self._parents[parent]]  # its call
            case ast.ListComp() if parent.elt is value:
                return [parent]
            case ast.Assign(targets=[ast.Name(id=variable)]):
                return self._readings_of(variable)
            case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(id=output), ast.Name(id=errors)])]):  # of communicate
                return [*self._readings_of(output), *self._readings_of(errors)]
            case ast.Compare(ops=[ast.NotEq()]):
                return [parent]
            case ast.If(body=[*before, ast.Return(value=ast.Name() | ast.Attribute() | ast.Constant(value=1))]):
                # As `if code: return code` only hands the failure on.
                only_prints = all(_DECIDES_NOTHING.match(ast.unparse(statement)) for statement in before)
                return self._calls_of_the_function_around(parent) if only_prints else None
            case ast.Return():
                return self._calls_of_the_function_around(parent)
        return None

    def _readings_of(self, name: str) -> list[ast.Name]:
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        return [node for node in names if node.id == name and isinstance(node.ctx, ast.Load)]

    def _calls_of_the_function_around(self, node: ast.AST) -> Sequence[ast.AST] | None:
        """None if other code may call it, as click and Fire call a program's `main`."""
        while not isinstance(node, ast.FunctionDef | ast.Module):
            node = self._parents[node]
        if isinstance(node, ast.Module) or node.decorator_list:
            return None
        readings = self._readings_of(node.name)
        calls = [call for call in self.calls if call.func in readings]
        return calls if calls and len(calls) == len(readings) else None


def ignores_its_workers(source: str) -> bool:
    """Whether it starts processes of multiprocessing's, whose `join` raises nothing, and never asks how they ended."""
    return "multiprocessing" in source and "Process(" in source and "exitcode" not in source


def _raises_nothing(call: ast.Call) -> bool:
    """An explicit `check=False` says that the step may fail, as `|| true` does in a shell."""
    has_a_check = any(keyword.arg in ("check", None) for keyword in call.keywords)
    return bool(_RAISES_NOTHING.fullmatch(ast.unparse(call.func))) and not has_a_check
