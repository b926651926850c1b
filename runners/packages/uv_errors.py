"""Reading what uv says when it fails. It has no errors for programs, so this goes by its prose."""

from __future__ import annotations

import json
import re
from typing import Any

from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.install_request import ANSWER
from dlmatrix.container_tests.harness.uv_commands import NO_SOLUTION, UNREACHABLE_SIGNS
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.support.errors import NoVerdict

_LONGEST_ACCOUNT = 1000
_LONGEST_REASON = 600


def answer_in(output: str) -> dict[str, Any] | None:
    """What a script of the harness that runs uv has answered."""
    answers = re.findall(f"^{ANSWER}(.+)$", output, re.MULTILINE)
    return dict(json.loads(answers[-1])) if answers else None


def require_reachable(said: str, machine: str) -> None:
    if any(sign in said for sign in UNREACHABLE_SIGNS):
        raise NoVerdict(
            f"The package index could not be reached from {machine}: {explain(said)} "
            "Check the network, and --package-index or the pip and uv settings there."
        )


def found_no_solution(said: str) -> bool:
    return NO_SOLUTION in said


def found_no_package(said: str) -> bool:
    return bool(re.search(r"was not found in the (package registry|provided package locations|cache)", said))


def finds_no_release(said: str) -> bool:
    """Whether no release fits at all, and not just none that can be installed here."""
    words = " ".join(said.split())
    is_absent = re.search(r"no versions? of|only .+ (is|are) available|not found in", words)
    return bool(is_absent) and not re.search(r"no (usable )?wheels|yanked|requires Python|does not satisfy", words)


def blames_python(said: str) -> bool:
    return "Python" in said


def blames_a_yanked_release(said: str) -> bool:
    return "yanked" in said


def failed_build(said: str) -> tuple[str, str] | None:
    """The package whose own build has failed, with its version if it is from an index."""
    if not re.search(r"build backend returned an error|Call to `", said):
        return None
    # uv names no package where it has yet to learn a folder's name.
    found = re.search(r"Failed to (?:download and )?build `([^`]+)`", said)
    if not found or "file://" in found[1] or found[1].startswith("/"):
        return "the project", ""
    name, _, version = found[1].partition("==")
    return canonicalize_name(name.partition(" @ ")[0]), version


def build_error_in(said: str) -> str:
    """The last error that a failed build has printed."""
    errors = [line.strip() for line in said.splitlines() if re.search(r"\berror:|Error\b", line)]
    return explain(errors[-1] if errors else said).rstrip(".")


def tools_in(log: str) -> list[str]:
    """The packages that uv has installed for builds, by its log at the level of debugging."""
    lists = re.findall(r"Installing (`.+`) in `", log)
    return sorted({canonicalize_name(name) for name in re.findall(r"`([\w.-]+)==", " ".join(lists))})


def account_in(said: str) -> str:
    """uv's account of a failure, on one line. It says "depends on" as pip does, which known issues match."""
    start = max(said.find("Because "), said.find("error:"), 0)
    account = re.sub(
        r"all versions of (\S+) depend on", r"every version of \1 depends on", " ".join(said[start:].split())
    )
    return _without_its_middle(account, _LONGEST_ACCOUNT)


def reason_in(refusal: str) -> str:
    """The facts in uv's account of why nothing fits, without the steps of its reasoning."""
    account = " ".join(refusal.partition("hint:")[0].split())
    account = re.sub(r"( and)? only the following versions of \S+ are available:( \S+[<>=]\S+)+", "", account)
    facts = re.findall(r"[Bb]ecause (?:and )?(.+?),? we can conclude", account)
    reason = "; ".join(fact for fact in facts if not fact.startswith("we know")) or explain(refusal).rstrip(".")
    reason = reason.replace("you require", "the cell needs")
    reason = re.sub(r"([<>]=?[\d.]+)\.dev0\b", r"\1", reason)  # uv's way of writing ==2.*
    return _without_its_middle(reason, _LONGEST_REASON)


def _without_its_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [...] {text[-most // 2 :]}"
