"""Small pieces of wording that every report shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from dlmatrix.matrix.results.result import Case, CellResult, Source

ESCAPE_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# In a URL, all up to the last @ before the path, but for git's own user name. And all after the first question mark.
_LOGIN = re.compile(r'(?<=://)(?<!ssh://)[^\s/"\\<>]+(?=@)|(?<=ssh://)[^\s/"\\<>:]*:[^\s/"\\<>]*(?=@)')
# pytest cuts a long line anywhere, and so perhaps before the @.
_CUT_SHORT = re.compile(r'(?<=://)[^\s/"\\<>@]+(?=\.\.\.)')
_QUERY = re.compile(r"""(://[^\s?"'\\<>`]{1,2000}\?)(?!\[hidden\])[^\s"'\\<>`#]+""")
HIDDEN = "[hidden]"
_DAYS_IN_A_MONTH = 365.25 / 12


def without_logins(text: str) -> str:
    """The text with the login and the query of every URL hidden, as either may be a token."""
    if "://" not in text:
        return text
    return _QUERY.sub(rf"\1{HIDDEN}", _CUT_SHORT.sub(HIDDEN, _LOGIN.sub(HIDDEN, text)))


def printable(text: str) -> str:
    """Text from a check, with no URL's secrets, and nothing that a terminal would obey or a file format refuse."""
    text = without_logins(text)
    if text.replace("\n", "").isprintable():
        return text
    text = ESCAPE_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def shortened(text: str, most: int) -> str:
    """The text, or its start and a mark that it was cut."""
    if len(text) <= most:
        return text
    return text[:most] + "…"


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def and_more(number: int) -> str:
    return f"and {number:,} more"


def some(names: Sequence[str], most: int) -> str:
    """Lists the first few, and says how many others there are."""
    shown = ", ".join(names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} {and_more(len(names) - most)}"


def dollars(amount: float) -> str:
    if 0 < amount < 0.005:
        return "under $0.01"
    return f"${amount:,.2f}"


def figure(value: float, unit: str = "") -> str:
    """A metric's value, to four digits or to the whole number."""
    digits = f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{digits} {unit}".strip()


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"


def day(moment: datetime) -> str:
    return moment.date().isoformat()


def date_and_time(moment: datetime) -> str:
    return f"{day(moment)} {moment:%H:%M} UTC"


def age(span: timedelta) -> str:
    """A span in whole days, or in whole months once it is over two."""
    if span.days <= 2 * _DAYS_IN_A_MONTH:
        return count(span.days, "day")
    return count(round(span.days / _DAYS_IN_A_MONTH), "month")


def short_digest(digest: str) -> str:
    return digest[: len("sha256:") + 12]


def commit(source: Source) -> str:
    if source.dirty:
        return f"{source.commit[:7]} with uncommitted changes"
    return source.commit[:7]


def what_was_tested(result: CellResult) -> str:
    """The image or the wheels, and whatever --with put on top."""
    if added := [result.projects.get(label, label) for label in result.tested.added]:
        return f"{_runtime(result)}, with {', '.join(added)}"
    return _runtime(result)


def _runtime(result: CellResult) -> str:
    tested = result.tested
    if tested.digest:
        return f"{tested.image} ({', '.join(filter(None, [short_digest(tested.digest), tested.platform]))})"
    if tested.python:
        framework = f"version {result.version}, " if result.version else ""
        return f"wheels: {framework}{count(len(tested.wheels), 'package')} on Python {tested.python}"
    if wanted := tested.image or " ".join(tested.wheels):
        return f"nothing, as the run ended before {wanted} was ready"
    return "nothing"


def worst_first(cases: Sequence[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: case.status.rank)
