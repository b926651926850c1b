"""The one place that reaches into nox, which has no hook between selecting sessions and running them.

Without one, `-s CELL -t cell` would run every cell, and no single approval could cover several sessions.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import nox.manifest
import nox.tasks

from dlmatrix.matrix.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from nox._decorators import Func
    from nox._options import NoxConfig

_NEWEST_TRIED = "2026.12.24"
# What we rely on in nox: methods of its Manifest with the number of arguments that we give, and fields of its
# configuration. A method may gain optional parameters, since ours pass on whatever else they are given.
_METHODS = {"__init__": 3, "filter_by_name": 2, "add_dependencies": 1}
_CONFIG_FIELDS = (
    *("sessions", "tags", "keywords", "posargs", "list_sessions", "usage"),
    *("install_only", "invoked_from", "noxfile", "parallel_worker"),
)


class Hooks(Protocol):
    """What our sessions want to know of nox's selecting, and to tell it."""

    def before_selecting(self, config: NoxConfig) -> None:
        """Registers more sessions, now that the command line is known."""

    def before_running(self, sessions: list[str]) -> None: ...

    def is_ours(self, session: str) -> bool: ...

    def sessions_for(self, name: str) -> list[str]:
        """The sessions that a typed name stands for. Any name that is not ours stands for itself."""

    def runs_last(self, session: str) -> bool: ...


def is_waiting() -> bool:
    """Whether hooks are installed that nox has not used yet."""
    return bool(getattr(getattr(nox.tasks, "Manifest", None), "is_waiting", False))


def install(hooks: Hooks) -> None:
    """Puts our own Manifest in place of nox's. Raises UsageError if nox is no longer as that needs it."""
    _require_known_internals()

    class Manifest(nox.manifest.Manifest):
        is_waiting = True

        def __init__(self, _functions: Mapping[str, Func], config: NoxConfig, *args: Any, **kwargs: Any) -> None:
            Manifest.is_waiting = False
            _exit_unless_present(config, _CONFIG_FIELDS)
            hooks.before_selecting(config)
            super().__init__(nox.registry.get(), config, *args, **kwargs)
            _exit_unless_present(self, ["_queue", "_consumed", "_config"])

        def filter_by_name(self, specified_sessions: Iterable[str], *args: Any, **kwargs: Any) -> None:
            names = list(dict.fromkeys(own for name in specified_sessions for own in hooks.sessions_for(name)))
            for name in names:
                if not hooks.is_ours(name) and name not in self:
                    raise KeyError(_not_found(name, [session.name for session in self._queue]))
            super().filter_by_name(names, *args, **kwargs)

        def add_dependencies(self, *args: Any, **kwargs: Any) -> None:
            """This is nox's last step of selecting, and so ours."""
            if self._consumed:
                # A running session has called `notify`. What was selected and approved before it stands.
                super().add_dependencies(*args, **kwargs)
                return
            if _is_the_noxfiles_exclusion(self._config.keywords):
                self._queue = [session for session in self._queue if not hooks.is_ours(session.name)]
            self._queue.sort(key=lambda session: hooks.runs_last(session.name))
            super().add_dependencies(*args, **kwargs)
            if not (self._config.list_sessions or self._config.usage):
                hooks.before_running([session.name for session in self._queue])

    nox.tasks.Manifest = Manifest  # type: ignore[attr-defined, assignment]


def _is_the_noxfiles_exclusion(keywords: str | None) -> bool:
    """Whether bare `nox` goes by a default such as "not slow", which every one of our sessions would match."""
    return keywords is not None and keywords == nox.options.keywords and keywords.lstrip("( ").startswith("not ")


def _require_known_internals() -> None:
    if not (hasattr(nox.tasks, "Manifest") and hasattr(nox.manifest, "Manifest")):
        raise UsageError(_changed("Manifest"))
    for name, arguments in _METHODS.items():
        try:
            inspect.signature(getattr(nox.manifest.Manifest, name)).bind(*[None] * arguments)
        except (AttributeError, TypeError):
            raise UsageError(_changed(f"Manifest.{name}")) from None


def _exit_unless_present(internal: object, names: Iterable[str]) -> None:
    for name in names:
        if not hasattr(internal, name):
            raise SystemExit(_changed(f"{type(internal).__name__}.{name}"))


def _changed(what: str) -> str:
    return (
        f"This release of nox has changed its {what}, which dlmatrix relies on, so nothing was run. "
        f"Upgrade dlmatrix, or install a nox that it knows: pip install 'nox=={_NEWEST_TRIED}'"
    )


def _not_found(name: str, known: list[str]) -> str:
    if any(character in name for character in "*?["):
        return f"-s takes no globs. For many cells at once: nox -s run -- '{name}'"
    return f"There is no session {name}.{did_you_mean(name, known) or ' `nox -l` lists them.'}"
