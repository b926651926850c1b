"""What a package lacks and would need later, when one of its functions is called."""

import ast
import itertools
import os
import re
from contextlib import suppress
from importlib.machinery import SourcelessFileLoader
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, Optional, Pattern, Sequence, Tuple

from container_tests.any_framework.causes import is_named_after
from container_tests.any_framework.deleted import may_be_needed
from container_tests.any_framework.installed import Package, is_found

_FOR_DEVELOPERS = re.compile(r"(?i)(^|/)_?(test\w*|tools|scripts|demos?|setup)(/|\.py$|$)")
_IMPORTED_NAME = re.compile(rb"(?m)^[ \t]*(?:from|import) +([A-Za-z]\w*)")
_TRANSLATIONS = ("locale", "locales")  # gettext does without them


def deleted_and_imported(package: Package) -> Optional[Tuple[str, str]]:
    """A path that has been deleted, and a file of the package that imports it outside any `try`."""
    code_paths = [path for path in package.deleted if _is_code(path, package) and not _FOR_DEVELOPERS.search(path)]
    deleted = {re.sub(r"\.py$", "", path): path for path in code_paths}
    deleted = {module: path for module, path in deleted.items() if "." not in module and "/" in module}
    if not deleted:
        return None
    mentions = re.compile("|".join(re.escape(module.rpartition("/")[2]) for module in deleted).encode())
    for file, code in _code_that_has(mentions, package):
        for module in _imports_in(code, file):
            while module and module not in deleted:
                module = module.rpartition("/")[0]
            if module:
                return deleted[module], file
    return None


def required_and_imported(package: Package, absent: Collection[str]) -> Optional[Tuple[str, str]]:
    """A file of the package, and a module of an `absent` requirement that it imports and cannot do without."""
    if not absent:
        return None
    named = {name.decode() for _, source in _sources_of(package) for name in _IMPORTED_NAME.findall(source)}
    for module in sorted(named):
        if is_found(module) or not any(is_named_after(requirement, module) for requirement in absent):
            continue
        looks_for_it = re.compile(rf"""(find_spec|available)\(["']{module}\b""".encode())
        if any(_code_that_has(looks_for_it, package)) or _is_imported_in_a_try(package, module):
            continue
        for file, code in _code_that_has(re.compile(module.encode()), package):
            if any(imported.partition("/")[0] == module for imported in _imports_in(code, file)):
                return file, module
    return None


def is_optional(package: Package, extension: str) -> bool:
    """Whether the package has a compiled module in Python too, or imports it in a `try` and goes on without it."""
    module = extension.partition(".")[0]
    return f"{module}.py" in package.files or _is_imported_in_a_try(package, module)


def _is_imported_in_a_try(package: Package, module: str) -> bool:
    for file, code in _code_that_has(re.compile(re.escape(Path(module).name).encode()), package):
        for statement in (one for guard in filter(_is_a_guard, ast.walk(code)) for one in vars(guard)["body"]):
            if any(f"{imported}/".startswith(f"{module}/") for imported in _imports_in(statement, file)):
                return True
    return False


def deleted_and_named(package: Package, users: Sequence[Package]) -> Optional[Tuple[str, str]]:
    """A path that has been deleted, and a file that names it outside any `try`: its own, or one of its `users`'.

    One folder among its like, such as one service's of botocore, is no loss: that is how images are made smaller.
    """
    file_names, other_names = {}, {}
    for path in package.deleted:
        if "/" not in path or _FOR_DEVELOPERS.search(path) or Path(path).name in _TRANSLATIONS:
            continue
        if _is_code(path, package):
            other_names.update(_names_of_a_module(path))
            if _is_a_package_of_data(path, package):
                other_names.update(_names_of_a_folder(path, package))
        elif Path(path).suffix:
            file_names[_pattern_of_a_file(path)] = path
            other_names.update(_names_of_its_kind(path, package))
        else:
            other_names.update(_names_of_a_folder(path, package))
    # In another package's code, an ending or a folder's name may just as well be about that package's own files.
    named = [_first_named({**file_names, **other_names}, package), *(_first_named(file_names, user) for user in users)]
    return next(filter(None, named), None)


def _is_code(path: str, package: Package) -> bool:
    return any(file == path or file.startswith(f"{path}/") for file in package.files)


def _is_a_package_of_data(path: str, package: Package) -> bool:
    """Whether it is a folder of data with an __init__.py, as importlib.resources wants one."""
    inside = [file for file in package.listed if file.startswith(f"{path}/") and may_be_needed(file)]
    return len(inside) > 1 and [file for file in package.files if file in inside] == [f"{path}/__init__.py"]


def _pattern_of_a_file(path: str) -> str:
    """For its name, alone or at the end of a path."""
    return rf"(^|/){re.escape(Path(path).name)}$"


def _names_of_a_module(path: str) -> Dict[str, str]:
    """A pattern for it in a list of plug-ins, as in "pdf = reader.pdf:Reader"."""
    module = re.sub(r"\.py$", "", path).replace("/", ".")
    return {rf"(^|= ?){re.escape(module)}(:\w+)?$": path}


def _names_of_its_kind(path: str, package: Package) -> Dict[str, str]:
    """If no file with this ending is left beside it, patterns for the ending, as in f"{language}.json"."""
    folder, suffix = path.rpartition("/")[0], Path(path).suffix
    entries = list((package.site / folder).glob("*"))
    alike = [f"{folder}/{entry.name}" for entry in entries if entry.suffix == suffix]  # an emptied file is still there
    if not set(alike) <= set(package.deleted):
        return {}
    patterns = {rf"(^|[}}*]|%s){re.escape(suffix)}$": path}
    if len(alike) == len(entries):
        patterns.update(_names_of_a_folder(folder, package))
    return patterns


def _names_of_a_folder(path: str, package: Package) -> Dict[str, str]:
    """Patterns for one that lies beside the code: as a part of a path, and with dots for importlib.resources."""
    parent, _, name = path.rpartition("/")
    inner = [file[len(path) + 1 :] for file in package.listed if file.startswith(f"{path}/")]
    data = [file for file in inner if "__init__." not in file]
    others = [folder for folder in (package.site / parent).glob("*") if folder.name != name]
    has_its_like = any(os.access(f"{folder}/{file}", os.F_OK) for folder in others for file in data[:1])
    if has_its_like or f"{parent}/__init__.py" not in package.files:
        return {}
    return {rf"(^|/){re.escape(name)}(/|$)|^{re.escape(path.replace('/', '.'))}$": path}


def deleted_and_loaded(package: Package) -> Optional[Tuple[str, str]]:
    """If all of its libraries were deleted, one that the system lacks too, and a file that names it for ctypes."""
    libraries = [file for file in package.files if not file.endswith(".py")]
    if not (libraries and set(libraries) <= set(package.deleted)):
        return None
    from ctypes.util import find_library  # only now, as `health` also has to tell of a Python that lacks ctypes

    patterns = {}
    for library in map(Path, libraries):
        if library.name.startswith("lib") and not find_library(library.name[len("lib") :].partition(".")[0]):
            patterns[_pattern_of_a_file(library.name)] = str(library)
    return _first_named(patterns, package)


def reads_entry_points(package: Package) -> bool:
    return any(_code_that_has(re.compile(rb"entry_points\("), package))


def needed_program(package: Package) -> Optional[Tuple[str, str]]:
    """A program inside the package that cannot start, and a file that names it. Some make theirs executable first."""
    inside = [path for path in package.broken_programs if not (path.startswith("bin/") or _FOR_DEVELOPERS.search(path))]
    if not inside or any(_code_that_has(re.compile(b"chmod"), package)):
        return None
    return _first_named({_pattern_of_a_file(path): path for path in inside}, package)


def _first_named(patterns: Dict[str, str], package: Package) -> Optional[Tuple[str, str]]:
    """`patterns` has the path that each stands for."""
    if not patterns:
        return None
    words = {word for path in patterns.values() for word in (Path(path).stem, Path(path).suffix) if word}
    any_pattern = re.compile("|".join(patterns))
    sources = _code_that_has(re.compile("|".join(map(re.escape, words)).encode()), package)
    in_sources = ((file, _values_in(code)) for file, code in sources)
    for file, values in itertools.chain(in_sources, _values_in_bytecode(package)):
        for text in filter(any_pattern.search, filter(_is_one_word, values)):
            return next(path for pattern, path in patterns.items() if re.search(pattern, text)), file
    return None


def _sources_of(package: Package) -> Iterator[Tuple[str, bytes]]:
    for file in filter(_may_be_run, package.files):
        with suppress(OSError):  # it is deleted too
            yield file, (package.site / file).read_bytes()


def _may_be_run(file: str) -> bool:
    """Whether it is a Python file that the package's users may come to run."""
    return file.endswith(".py") and may_be_needed(file) and not _FOR_DEVELOPERS.search(file)


def _code_that_has(words: Pattern[bytes], package: Package) -> Iterator[Tuple[str, ast.AST]]:
    for file, source in _sources_of(package):
        if words.search(source):
            with suppress(SyntaxError, ValueError):  # it is a template
                yield file, ast.parse(source)


def _imports_in(code: ast.AST, file: str) -> Iterator[str]:
    """Each module that is imported, or may be, with slashes for its dots."""
    for node in _unguarded(code):
        if isinstance(node, ast.Import):
            yield from (alias.name.replace(".", "/") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = file.split("/")[: -node.level] if node.level else []
            parts = above + (node.module.split(".") if node.module else [])
            yield from ("/".join([*parts, alias.name]) for alias in node.names)


def _is_one_word(value: Any) -> bool:
    """Whether it is a string such as a path, or a name and its value."""
    return isinstance(value, str) and " " not in value.replace(" = ", "=")


def _values_in(code: ast.AST) -> Iterator[Any]:
    return (vars(node).get("value", vars(node).get("s")) for node in _unguarded(code))  # `s` until Python 3.8


def _values_in_bytecode(package: Package) -> Iterator[Tuple[str, Iterator[Any]]]:
    """The constants of each file whose source was deleted after `compileall -b`."""
    for file in filter(_may_be_run, package.files):
        if not os.access(f"{package.site}/{file}", os.F_OK):
            with suppress(OSError, ImportError, EOFError):  # it has no bytecode either, or that of another Python
                yield file, _constants_in(SourcelessFileLoader(file, f"{package.site}/{file}c").get_code(file))


def _constants_in(value: Any) -> Iterator[Any]:
    yield value
    for inner in value if isinstance(value, (tuple, frozenset)) else getattr(value, "co_consts", ()):
        yield from _constants_in(inner)


def _unguarded(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        # At a module's top, an `if` is about the platform or a type checker. In a function, it is about the arguments.
        if not (_is_a_guard(child) or (isinstance(node, ast.Module) and isinstance(child, ast.If))):
            yield from _unguarded(child)


def _is_a_guard(node: ast.AST) -> bool:
    """A `try` whose handlers all end in `raise` only puts the error into other words."""
    return isinstance(node, ast.Try) and not all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
