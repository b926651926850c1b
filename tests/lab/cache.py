"""Slow builds, kept between runs in the user's cache folder."""

import hashlib
import shutil

from filelock import FileLock
from platformdirs import user_cache_path


def cached(name, recipe, build):
    """The folder that `build(folder)` filled. It is built once per recipe, however many labs ask at once."""
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    folder = user_cache_path("dlmatrix-lab", ensure_exists=True) / f"{name}-{key}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            build(draft)
            draft.rename(folder)
    return folder
