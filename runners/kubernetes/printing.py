"""A manifest as `plan --verbose` shows it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from typing import Any

import yaml

from dlmatrix.matrix.results.text import HIDDEN
from dlmatrix.runners.config.pod_template import PodTemplate
from dlmatrix.runners.kubernetes.kubectl import Object
from dlmatrix.runners.support.likely_secrets import shown_label

_SWITCH_OR_PATH = re.compile(r"(?i:true|false|yes|no|on|off)|\d{1,5}|(/[a-z_.-]+)+/?")  # as in HF_TOKEN_PATH


def likely_secrets(template: PodTemplate) -> set[str]:
    """The values of the template's variables and annotations that may be secrets, by their names or their looks."""
    pairs = [(variable.get("name"), variable["value"]) for variable in template.find("value")]
    pairs += template.metadata.get("annotations", {}).items()
    secrets = set()
    for name, value in pairs:
        if not isinstance(value, str) or _SWITCH_OR_PATH.fullmatch(value):
            continue
        if shown_label(str(name), value, ()) != value:
            secrets.add(value)
    return secrets


def as_yaml(manifest: Object, secrets: Collection[str]) -> str:
    class Dumper(yaml.SafeDumper):  # type: ignore[misc, unused-ignore]
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: Any, text: str) -> Any:
        shown = HIDDEN if text in secrets else text
        return dumper.represent_scalar("tag:yaml.org,2002:str", shown, style="|" if "\n" in shown else None)

    Dumper.add_representer(str, represent_text)
    return str(yaml.dump(manifest, Dumper=Dumper, sort_keys=False, width=math.inf, allow_unicode=True)).rstrip()
