"""The `cache` command."""

from __future__ import annotations

import time
from pathlib import Path

from tabulate import tabulate

from dlmatrix.container_tests.harness.cache import KINDS, Cache, Entry, size_of
from dlmatrix.matrix.results.text import shortened
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import print_output
from dlmatrix.runners.support.cache_dir import cache_folder

_LONGEST_CONTENTS = 70
_UNNAMED = {"downloads": "what uv has fetched and built beside one framework", "searches": "the logs of one search"}


def main(invocation: Invocation) -> None:
    settings, folder = invocation.settings, cache_folder("")
    cache = Cache(folder)
    if settings.prune:
        removed = cache.prune(0 if settings.max_cache is None else settings.most_cache_bytes)
        print_output(f"Removed {len(removed)} of its entries, which took {_size(sum(one.size for one in removed))}.")
    entries = cache.entries()[::-1]
    rows = [_row(entry, cache.is_in_use(entry.path)) for entry in entries]
    if rows:
        print_output(tabulate(rows, ["kind", "size", "last used", "holds"], disable_numparse=True))
    total, bound = _size(sum(entry.size for entry in entries)), _size(settings.most_cache_bytes)
    print_output(f"{folder} holds {total} of at most {bound}, and {_size(_size_of_the_rest(folder))} of other files.")


def _row(entry: Entry, is_in_use: bool) -> list[str]:
    kind = entry.path.parent.name
    when = "in use" if is_in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
    contents = entry.contents or _UNNAMED.get(kind, "nothing that will be used again")
    return [kind, _size(entry.size), when, shortened(contents, _LONGEST_CONTENTS)]


def _size_of_the_rest(folder: Path) -> int:
    return sum(size_of(path) for path in folder.iterdir() if path.name not in KINDS)


def _size(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
