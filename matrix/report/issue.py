"""The issue that a failing nightly run keeps open.

GitHub finds mentions and references in any text outside code, even behind a backslash. So all that came from a log
stands in a code block.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dlmatrix.matrix.report.markdown import fenced
from dlmatrix.matrix.results.text import and_more, one_line, printable, shortened

# GitHub refuses a body of over 65,536 characters, and a title of over 256.
_LONGEST_BODY = 60_000
_LONGEST_TITLE = 200
_LONGEST_FINDING = 2500
_LONGEST_GRID = 10_000
_MOST_FINDINGS = 5
_TITLE = "The nightly run fails"


class Issue(NamedTuple):
    title: str
    body: str  # Markdown


UNFINISHED = Issue(_TITLE, "It ended before it could report on its cells. The run's own log says why.")


class Finding(NamedTuple):
    """What came of one search."""

    verdict: str
    details: Sequence[str] = ()
    reproduce: str | None = None
    has_a_culprit: bool = False

    @classmethod
    def of(cls, answer: Mapping[str, Any]) -> Finding:
        """Reads what `bisect --format json` has printed."""
        details = [f"Failure: {one_line(answer['failure'])}"] if answer["failure"] else []
        for culprit in answer["culprits"]:
            good, bad = culprit["good"] or "absent", culprit["bad"] or "absent"
            details.append(f"Culprit: {culprit['package']}: last good {good}, first bad {bad}")
        if answer["pins"]:
            details.append(f"Pin:     {' '.join(answer['pins'])}")
        details += [f"Warning: {warning}" for warning in answer["warnings"]]
        return cls(answer["verdict"], details, answer["reproduce"], not answer["inconclusive"])


def issue_of(findings: Sequence[Finding], grid: str, report: str) -> Issue:
    """`grid` is Markdown, and `report` is the terminal's."""
    findings = sorted(findings, key=lambda finding: not finding.has_a_culprit)
    title = _TITLE
    if findings and findings[0].has_a_culprit:
        title = shortened(f"{_TITLE}: {one_line(findings[0].verdict).rstrip('.')}", _LONGEST_TITLE)
    blocks = []
    for finding in findings[:_MOST_FINDINGS]:
        lines = [shortened(line, _LONGEST_FINDING // 4) for line in (finding.verdict, *finding.details)]
        blocks.append(_code("\n".join(lines), _LONGEST_FINDING))
        if finding.reproduce:
            blocks += ["To reproduce it:", _code(finding.reproduce, 2 * _LONGEST_FINDING, "sh")]
    if more := findings[_MOST_FINDINGS:]:
        blocks.append(f"Other searches: {and_more(len(more))}.")
    if len(grid) <= _LONGEST_GRID:
        blocks.append(grid)
    room = _LONGEST_BODY - sum(map(len, blocks))
    blocks.append(f"<details><summary>The report</summary>\n\n{_code(report, room)}\n\n</details>")
    return Issue(title, "\n\n".join(filter(None, blocks)))


def _code(text: str, most: int, language: str = "text") -> str:
    """A code block of about this many characters at most. Its fence is longer than any run of backticks in it."""
    text = printable(text).replace("`" * 20, "`" * 19 + " ")
    return fenced(shortened(text, most), language)
