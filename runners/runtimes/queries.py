"""Commands that only tell of the image or the machine, as `pip list` and `nvidia-smi` do."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Sequence

from dlmatrix.matrix.catalog import FRAMEWORKS

_OF_THE_MACHINE = {
    *("nvidia-smi", "rocm-smi", "amd-smi", "hl-smi", "xpu-smi", "neuron-ls"),
    *("lsb_release", "lsblk", "lscpu", "lshw", "lsmem", "lsmod", "lsof", "lspci", "lstopo", "lsusb"),
    *("free", "hostname", "ifconfig", "ip", "ps", "tree", "uptime", "which"),
}
# Scripts call the others for a version or a commit to log, or to dress their output.
NOT_NEEDED = {*_OF_THE_MACHINE, "nvcc", "git", "tput", "clear"}
_OF_WHAT_IS_INSTALLED = re.compile(
    r"python[\d.]* (-\w )*(-V|--version)|(\S+ (-\w )*(\S*/)?)?pip[\d.]* (show|list|freeze)\b[^;&|]*"
)
_OF_ITSELF = re.compile(r"(\S+ ){1,3}(-V|--version|--help)|git (describe|log|rev-parse|status)\b.*|clear|tput .*")
_KNOW_THE_MACHINE = {"platform", "sys", *(framework.module for framework in FRAMEWORKS.values())}


def only_describes(words: Sequence[str]) -> bool:
    if not words:
        return False
    program, line = posixpath.basename(words[0]), _line_of(words)
    if program.startswith("python") and list(words[1:2]) == ["-c"]:
        return _only_prints_versions("".join(words[2:3]))
    return program in _OF_THE_MACHINE or asks_what_is_installed(words) or bool(_OF_ITSELF.fullmatch(line))


def asks_what_is_installed(words: Sequence[str]) -> bool:
    return bool(_OF_WHAT_IS_INSTALLED.fullmatch(_line_of(words)))


def _line_of(words: Sequence[str]) -> str:
    return " ".join([posixpath.basename(words[0]), *words[1:]])


def _only_prints_versions(code: str) -> bool:
    """Whether it prints no more than a `__version__`, or what Python or a framework knows. Any other call is work."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError):
        return False
    others = [statement for statement in statements if not isinstance(statement, ast.Import)]
    return bool(others) and all(map(_prints_a_version, others))


def _prints_a_version(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    versions = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "__version__"]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in versions}
    return isinstance(statement, ast.Expr) and names - _KNOW_THE_MACHINE == {"print"}
