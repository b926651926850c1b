"""Keeping the queries of URLs, which may be tokens, out of the cache. uv drops their logins itself."""

import re
from contextlib import suppress
from pathlib import Path

_QUERY = re.compile(rb'(https?://[^\s"?]+)\?[^\s"#]+')


def drop_from_installed(prefix: Path) -> None:
    """A package records the URL that it came from."""
    for record in prefix.glob("lib*/*/*-packages/*.dist-info/direct_url.json"):
        record.write_bytes(_QUERY.sub(rb"\1", record.read_bytes()))


def drop_from_downloads(uv_cache: Path) -> None:
    """Removes uv's notes of such requests, which only makes it ask again."""
    for note in [*uv_cache.glob("*/url/*/*"), *uv_cache.glob("*/url/*/*/*")]:
        with suppress(OSError):
            if note.suffix in (".http", ".msgpack", ".rev") and _QUERY.search(note.read_bytes()):
                note.unlink()
