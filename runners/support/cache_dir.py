"""The user's cache folder, the one place besides --results where we write to stay."""

from __future__ import annotations

from pathlib import Path

from platformdirs import user_cache_path

from dlmatrix.runners.support.errors import NoVerdict


def cache_folder(name: str) -> Path:
    """A folder in the cache, which is made if need be and is closed to other users."""
    folder = user_cache_path("dlmatrix") / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise NoVerdict(f"Cannot create {folder}: {error.strerror}. Point XDG_CACHE_HOME elsewhere.") from None
    return folder
