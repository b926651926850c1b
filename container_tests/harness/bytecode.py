"""Keeping bytecode that one run has written from changing what a later one gets.

Python warns of such things as an invalid escape only when it compiles a module, and a suite may make that an error.
"""

import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Iterable

_STAMP = "__pycache__/looked-at"  # where it breaks no seal


def drop_where_compiling_warns(entry: Path, caches: Iterable[str]) -> None:
    """Looks at what is new in these __pycache__ folders of a cache's entry."""
    stamp, began = entry / _STAMP, time.time()
    with suppress(OSError, ValueError):
        since = float(stamp.read_text()) if stamp.exists() else 0
        for cache in map(Path, caches):
            for file in cache.glob("*.pyc") if cache.stat().st_mtime >= since else ():
                if file.stat().st_mtime >= since and _warns(cache.with_name(file.name.partition(".")[0] + ".py")):
                    file.unlink()
        stamp.parent.mkdir(exist_ok=True)
        stamp.write_text(str(began - 1))


def _warns(source: Path) -> bool:
    with warnings.catch_warnings(record=True) as caught, suppress(OSError, SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("always")
        compile(source.read_bytes(), str(source), "exec", dont_inherit=True)
    return bool(caught)
