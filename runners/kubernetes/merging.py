"""Merging a part of a manifest into another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dlmatrix.runners.kubernetes.kubectl import Object


def merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> Object:
    """Mappings are merged, lists are joined, and otherwise the patch wins. None removes a single value.

    This differs from `kubectl patch`, where a list of tolerations takes the place of ours, and where a bare `volumes:`
    whose entries have been commented out removes all of ours.
    """
    result = dict(base)
    for key, value in patch.items():
        ours = base.get(key)
        if value is None:
            if not isinstance(ours, dict | list):
                result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(ours if isinstance(ours, dict) else {}, value)
        elif isinstance(value, list) and isinstance(ours, list):
            result[key] = _both(ours, value) if key == "nodeSelectorTerms" else _joined(ours, value)
        else:
            result[key] = value
    return result


def _joined(base: list[Any], patch: list[Any]) -> list[Any]:
    """An entry of the patch takes the place of the one with the same path or name."""
    replaced = [_identity(entry) for entry in patch]
    return [*(entry for entry in base if _identity(entry) not in replaced), *patch]


def _identity(entry: Any) -> Any:
    if isinstance(entry, dict):
        return entry.get("mountPath") or entry.get("name") or entry
    return entry


def _both(ours: list[Object], theirs: list[Object]) -> list[Object]:
    """Terms that a node meets if it meets one of each list. Joined, the lists would let it meet either."""
    return [merged(one, other) for one in ours for other in theirs or [{}]]
