"""Keeping the queries of URLs, which may be tokens, out of the cache. uv drops their logins itself."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

_QUERY = re.compile(rb'(https?://[^\s"?]+)\?[^\s"#]+')
_SIGNED = re.compile(rb"\.(whl|gz|zip|metadata)\?\w")
_NOTES = (".http", ".msgpack", ".rev", ".rkyv")
_STARTED = time.time() - 60  # older notes have been looked at already


def drop_from_installed(prefix: Path) -> None:
    """A package records the URL that it came from."""
    for record in prefix.glob("lib*/*/*-packages/*.dist-info/direct_url.json"):
        record.write_bytes(_QUERY.sub(rb"\1", record.read_bytes()))


def drop_from_downloads(uv_cache: Path) -> None:
    """Removes uv's notes of such requests, and the index pages that have such links. That only makes it ask again."""
    for bucket in [*uv_cache.glob("simple-*"), *uv_cache.glob("wheels-*"), *uv_cache.glob("sdists-*")]:
        for folder, subfolders, files in os.walk(str(bucket)):
            subfolders[:] = [name for name in subfolders if name != "src"]
            for note in (Path(folder, name) for name in files if name.endswith(_NOTES)):
                with suppress(OSError):
                    if note.stat().st_mtime > _STARTED and _SIGNED.search(note.read_bytes()):
                        note.unlink()
