"""try_module.py FOLDER: imports the modules that FOLDER/request.json names, and then loads its compiled files.

How each step went is a line of FOLDER/steps.jsonl, so that a crash loses none. Little is imported here beforehand,
as what is already loaded can change how an import goes.
"""

import binascii
import gc
import importlib
import json
import marshal
import os
import signal
import sys
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader

TYPE_CHECKING = False  # importing typing would slow each of some hundreds of processes
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Tuple

LOAD_SECONDS = 20
_OF_A_MODULE = tuple(suffix for suffix in EXTENSION_SUFFIXES if suffix != ".so")  # which a library has too


def share_bytecode(folder: str) -> None:
    """Keeps what has to be compiled, for the other processes.

    uv installs no bytecode, and an image's user often cannot write it. Every package that imports torch would then
    compile torch again. Python's own PYTHONPYCACHEPREFIX would hide the bytecode that is there.
    """
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: "Any", data: "Any", path: "Any", *more: "Any", **options: "Any") -> "Any":
        if not isinstance(data, bytes) or options:
            return compile_source(loader, data, path, *more, **options)
        kept = f"{folder}/{binascii.crc32(os.fsencode(path))}-{binascii.crc32(data)}"
        with suppress(OSError, EOFError, ValueError), open(kept, "rb") as earlier:
            return marshal.loads(earlier.read())
        code = compile_source(loader, data, path, *more)
        with suppress(OSError), open(kept, "xb") as file:
            file.write(marshal.dumps(code))
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def import_errors(module: str) -> "List[str]":
    """The error that the import ends with, and then those that led to it."""
    try:
        importlib.import_module(module)
    except BaseException as raised:
        sys.__excepthook__(type(raised), raised, raised.__traceback__)
        chain: List[BaseException] = []
        error: Optional[BaseException] = raised
        while error is not None and error not in chain:
            chain.append(error)
            error = error.__cause__ or error.__context__
        errors = [f"{type(link).__name__}: {link}" for link in chain]
        if looked_for_a_library(raised):
            errors[0] += " (library not found)"
        return errors
    return []


def looked_for_a_library(error: BaseException) -> bool:
    """Whether a module that loads C libraries by itself complains of one, in whatever words. Not of the driver's."""
    traceback, said = error.__traceback__, str(error).lower()
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    names = traceback.tb_frame.f_globals if traceback else {}
    loads_libraries = any(name in names for name in ("ctypes", "find_library", "CDLL", "cdll", "ffi"))
    return loads_libraries and "librar" in said and not any(word in said for word in ("driver", "cuda", "not found"))


def load_errors(path: str, libraries: "Dict[str, str]", waiting: "Tuple[str, ...]" = ()) -> "List[str]":
    """What the loader has against a file. A library that some package holds is loaded first, as torch does CUDA's."""
    import ctypes

    tried = [*waiting, path]
    while True:
        try:
            ctypes.CDLL(path)
        except OSError as error:
            said = str(error)
        else:
            return []
        held = libraries.get(said.partition(": cannot open shared object file")[0])
        if held is None:
            return [said]
        if held in tried:
            return []  # it is installed, and only its own package knows how to load it
        tried.append(held)
        errors = load_errors(held, libraries, tuple(tried))
        if errors:
            return errors


def errors_on_starting(file: str) -> "List[str]":
    """Imports a compiled module that its package has left alone. Only then does it look at the NumPy that it finds."""
    module = file.partition(".")[0].replace("/", ".")
    if file.endswith(_OF_A_MODULE) and module.rpartition(".")[0] in sys.modules:
        return import_errors(module)
    return []


def record(folder: str, step: str, errors: "List[str]") -> None:
    with open(f"{folder}/steps.jsonl", "a", encoding="ascii") as steps:
        steps.write(json.dumps([step, errors]) + "\n")


def load_files(folder: str, files: "List[str]", site: str, libraries: "Dict[str, str]") -> None:
    """A plug-in may well crash when it is loaded out of turn. That says nothing, so a new fork takes the rest."""
    while files:
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                for file in files:
                    os.write(writer, b".")
                    signal.alarm(LOAD_SECONDS)
                    errors = load_errors(f"{site}/{file}", libraries)
                    record(folder, file, errors)
                    if not errors:
                        record(folder, f"import {file}", errors_on_starting(file))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as begun:
            files = files[max(1, len(begun.read())) :]


def imports_well(folder: str, module: str) -> bool:
    process = os.getpid()
    errors = import_errors(module)
    if os.getpid() != process:  # the import has forked
        os._exit(0)
    record(folder, module, errors)
    return not errors


def main(folder: str) -> None:
    with open(f"{folder}/request.json", encoding="ascii") as file:
        request = json.load(file)
    gc.set_threshold(200_000)  # imports make little garbage, and spend a tenth of their time looking for it
    share_bytecode(request["bytecode"])
    for module in request["first"]:
        import_errors(module)
    failed = []
    for module in request["imports"]:
        if not imports_well(folder, module):
            if module == request["imports"][0]:
                return
            failed.append(module.replace(".", "/") + "/")
    # A subpackage that does not import has said why, and would have loaded what its files need.
    files = [name for name in request["compiled"] if not name.startswith(tuple(failed))]
    load_files(folder, files, request["site"], request["libraries"])
    # Last, as one of these may be a script that never returns.
    for module in request["members"]:
        imports_well(folder, module)


if __name__ == "__main__":
    # To the modules, this is to look like `python -c "import module"`.
    own_folder = sys.argv.pop()
    sys.argv[0] = "-c"
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    main(own_folder)
    os._exit(0)  # without waiting for the threads that an import has started
