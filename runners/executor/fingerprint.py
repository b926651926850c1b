"""A hash of everything on our side that a verdict rests on. Results call it the check's `recipe`."""

from __future__ import annotations

import hashlib
import hmac
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from functools import cached_property

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import digest_of, write_atomically

# These differ from one command or terminal to the next, or are our own options. Any other variable counts.
_INCIDENTAL = (
    *("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "WINDOWID", "TMUX_PANE", "TERM_SESSION_ID"),
    *("SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "XDG_SESSION_ID", "NOX_*", "DLMATRIX_*", "_DLMATRIX_*"),
)


class Fingerprints:
    """Fingerprints the jobs of one snapshot."""

    def __init__(self, snapshot: Snapshot, baseline: Baseline | None = None) -> None:
        self._baseline = baseline
        self._snapshot = snapshot
        self._built_in = digest_of(snapshot.built_in)

    def of(self, job: Job, runtime: Runtime | None) -> str:
        """With no runtime, the job is taken to run in a container."""
        check, snapshot = job.check, self._snapshot
        if check.server:
            check = replace(check, server=replace(check.server, prepare=snapshot.of(job).prepare))
        declared = [getattr(check, field.name) for field in fields(check) if field.name not in ("script", "files")]
        # The names of a check's files and of the inputs hold a hash of their contents.
        parts = [job.cell.name, job.needs.ranks, declared, self._built_in, snapshot.of(job).script, snapshot.inputs]
        if check.metrics and self._baseline:
            parts.append(self._baseline.for_check(job.cell.name, check.name))
        if job.facts.required:
            parts.append(job.facts.required)
        if check.secrets:
            parts.append(_keyed(snapshot.secrets_of(check)))
        if runtime and runtime.kind == "wheels":
            parts += [runtime.name, self._inherited]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @cached_property
    def _inherited(self) -> str:
        """Outside a container, a check inherits all of our variables."""
        return variables_hash(self._snapshot.environ)


def variables_hash(environ: Mapping[str, str]) -> str:
    """A hash of those variables that may bear on a verdict."""
    counted = [name for name in environ if not any(fnmatchcase(name, pattern) for pattern in _INCIDENTAL)]
    return _keyed({name: environ[name] for name in counted})


def _keyed(variables: Mapping[str, str]) -> str:
    """A hash that is of no use for guessing the values, as its key never leaves this user's cache folder."""
    return hmac.new(_key(), repr(sorted(variables.items())).encode(), "sha256").hexdigest()


def _key() -> bytes:
    # With nowhere to keep a key, no two runs look alike.
    with suppress(OSError, NoVerdict):
        path = cache_folder("reuse") / "key"
        if not path.exists():
            write_atomically(path, os.urandom(32).hex())
        return path.read_bytes()
    return os.urandom(32)
