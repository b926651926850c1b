"""The deleted modules that a package would import later, when one of its functions is called."""

import ast
import re
from typing import Iterator, Optional, Tuple

from container_tests.any_framework.deleted import may_be_needed
from container_tests.any_framework.installed import Package

_FOR_DEVELOPERS = re.compile(r"(^|/)_?(test\w*|tools|scripts|demos?|setup)(/|\.py$|$)")


def deleted_and_imported(package: Package) -> Optional[Tuple[str, str]]:
    """A path that has been deleted, and a file of the package that imports it outside any `try`."""
    deleted = {re.sub(r"\.py$", "", path): path for path in package.deleted if not _FOR_DEVELOPERS.search(path)}
    deleted = {module: path for module, path in deleted.items() if "." not in module and "/" in module}
    if not deleted:
        return None
    mentions = re.compile("|".join(re.escape(module.rpartition("/")[2]) for module in deleted).encode())
    for file in package.files:
        if not (file.endswith(".py") and may_be_needed(file)) or _FOR_DEVELOPERS.search(file):
            continue
        try:
            source = (package.site / file).read_bytes()
            imported = list(_imports_in(ast.parse(source), file)) if mentions.search(source) else []
        except (OSError, SyntaxError, ValueError):
            continue  # it is deleted too, or is a template
        for module in imported:
            while module and module not in deleted:
                module = module.rpartition("/")[0]
            if module:
                return deleted[module], file
    return None


def _imports_in(node: ast.AST, file: str) -> Iterator[str]:
    """Each module that is imported, or may be, with slashes for its dots."""
    if isinstance(node, ast.Import):
        yield from (alias.name.replace(".", "/") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = file.split("/")[: -node.level] if node.level else []
        parts = above + (node.module.split(".") if node.module else [])
        yield from ("/".join([*parts, alias.name]) for alias in node.names)
    # At a module's top, an `if` is about the platform or a type checker. In a function, it is about the arguments.
    elif not isinstance(node, ast.Try):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.Module) and isinstance(child, ast.If)):
                yield from _imports_in(child, file)
