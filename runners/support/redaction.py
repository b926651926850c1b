"""The secrets that this process knows, kept out of everything that it prints or stores."""

from __future__ import annotations

import base64
import html
import json
import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from itertools import compress
from urllib.parse import quote, quote_plus, unquote

from dlmatrix.matrix.results.text import HIDDEN, without_logins

SHORTEST = 4  # hiding anything shorter would garble logs and protect little
LONG_RUN = 12  # so many of a secret's characters in a row are hidden wherever they are
_SHOWN_BY_PYTEST = range(6, LONG_RUN)  # characters of either end, where it shortens a value with "..."
# A long run holds a whole word that begins at a multiple of the stride. Looking for those alone is quick.
_WORD, _STRIDE = 8, 4
_LONGEST_WAIT = 2**16  # bytes of an unfinished line
_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
_URL_LOGIN = re.compile(r"""(?<=://)([^/\s"']+)@""")
_URL_QUERY = re.compile(r"""://[^\s?"']+\?([^\s#"']+)""")
_ELLIPSIS = re.compile(rb"\.\.\.+")

Span = tuple[int, int]


class Redactor:
    """Hides each secret and every long run of its characters, as they are and as the usual formats escape them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._short: frozenset[bytes] = frozenset()
        self._runs: set[bytes] = set()
        self._words: set[int] = set()
        self._starts: set[bytes] = set()
        self._ends: set[bytes] = set()
        for name, value in environ.items():
            if name in _VARIABLES:
                self.add_keys(value)
            elif name.startswith("UV_INDEX_") and name.endswith("_PASSWORD"):
                self.add(value)
            elif name.upper().endswith(("INDEX_URL", "INDEX", "_PROXY", "FIND_LINKS")):
                self.add_urls(value)

    def add(self, secret: str) -> None:
        """Each line of a secret is hidden by itself, as logs put prefixes between lines."""
        lines = [line.strip() for line in secret.splitlines()]
        spellings = {os.fsencode(text) for line in lines if len(line) >= SHORTEST for text in _spellings(line)}
        with self._lock:
            self._short |= {spelling for spelling in spellings if len(spelling) < LONG_RUN}
            for spelling in spellings:
                self._runs.update(_pieces(spelling, LONG_RUN))
                self._words.update(memoryview(word).cast("Q")[0] for word in _pieces(spelling, _WORD))
            for line in map(os.fsencode, lines):
                self._starts.update(line[:length] for length in _SHOWN_BY_PYTEST if length < len(line))
                self._ends.update(line[-length:] for length in _SHOWN_BY_PYTEST if length < len(line))

    def add_keys(self, *keys: str | None) -> None:
        # S3-compatible servers take a dummy key such as "testing", which is a word that logs use.
        for key in keys:
            if key and len(key) >= 16:
                self.add(key)

    def add_urls(self, text: str) -> None:
        """Adds whatever may be a token in each URL, as a program may print that by itself."""
        for login in set(_URL_LOGIN.findall(text)):
            user, _, password = login.partition(":")
            secrets = [password, base64.b64encode(os.fsencode(unquote(login))).decode() if password else user]
            for secret in [*secrets, user if len(user) >= 16 else ""]:
                self.add(secret)
                self.add(unquote(secret))
        for query in set(_URL_QUERY.findall(text)):
            for value in (pair.rpartition("=")[2] or pair for pair in query.split("&")):
                self.add_keys(value, unquote(value))

    def redact(self, text: str) -> str:
        return self.redact_bytes(text.encode(errors="replace")).decode(errors="replace")

    def redact_bytes(self, data: bytes, any_url: bool = True) -> bytes:
        """With `any_url`, it also hides the login and the query of URLs that it has not been told of."""
        parts, shown = [], 0
        for start, end in self._spans(data):
            parts += [data[shown:start], HIDDEN.encode()]
            shown = end
        data = b"".join([*parts, data[shown:]])
        if any_url and b"://" in data:
            return without_logins(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return data

    def decided(self, data: bytes) -> int:
        """How much of a stream's start can be redacted now, whatever comes after it."""
        line_start = data.rfind(b"\n") + 1
        line = data[line_start:]
        spans = self._spans(line)
        cut = max(0, len(line) - 2 * LONG_RUN) if self._short or self._runs else len(line)
        earliest = max(0, cut - _LONGEST_WAIT)
        while True:
            # Neither a URL nor a secret is cut in two, unless it is too long to wait for.
            word = max(earliest, line.rfind(b" ", 0, cut) + 1)
            cut = next((start for start, end in spans if start < word < end), word)
            if cut == word or cut < earliest:
                return line_start + (cut if cut > earliest - _LONGEST_WAIT else word)

    def _spans(self, data: bytes) -> list[Span]:
        """What to hide, in order, with overlaps joined."""
        found = [*self._short_ones(data), *self._long_runs(data), *self._shortened_ones(data)]
        spans: list[Span] = []
        for start, end in sorted(found):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def _short_ones(self, data: bytes) -> Iterator[Span]:
        for spelling in self._short:
            yield from (match.span() for match in re.finditer(re.escape(spelling), data))

    def _long_runs(self, data: bytes) -> Iterator[Span]:
        for offset in range(0, _WORD if self._runs else 0, _STRIDE):
            places = range(offset, len(data) - _WORD + 1, _WORD)
            words = memoryview(data)[offset : offset + _WORD * len(places)].cast("Q") if places else ()
            for place in compress(places, map(self._words.__contains__, words)):
                for start in range(max(0, place + _WORD - LONG_RUN), place + 1):
                    if data[start : start + LONG_RUN] in self._runs:
                        yield start, start + LONG_RUN

    def _shortened_ones(self, data: bytes) -> Iterator[Span]:
        for dots in _ELLIPSIS.finditer(data) if self._starts else ():
            for length in _SHOWN_BY_PYTEST:
                if length <= dots.start() and data[dots.start() - length : dots.start()] in self._starts:
                    yield dots.start() - length, dots.start()
                if data[dots.end() : dots.end() + length] in self._ends:
                    yield dots.end(), min(len(data), dots.end() + length)


class RedactedStream:
    """Takes bytes as they come, and gives them back without secrets."""

    def __init__(self, redactor: Redactor, any_url: bool = True) -> None:
        self._redactor = redactor
        self._any_url = any_url
        self._undecided = b""

    def take(self, data: bytes) -> bytes:
        data = self._undecided + data
        decided = self._redactor.decided(data)
        self._undecided = data[decided:]
        return self._redactor.redact_bytes(data[:decided], self._any_url)

    def rest(self) -> bytes:
        return self._redactor.redact_bytes(self._undecided, self._any_url)


def _pieces(data: bytes, length: int) -> Iterator[bytes]:
    return (data[start : start + length] for start in range(len(data) - length + 1))


def _spellings(secret: str) -> Iterator[str]:
    """The secret as Python, JSON, XML, HTML, a URL and a shell write it, and as JSON writes each of those."""
    raw = os.fsencode(secret)
    once = [
        secret,
        repr(secret)[1:-1],
        repr(f'{secret}"')[1:-2],  # within text that has both kinds of quote
        ascii(secret)[1:-1],
        repr(raw)[2:-1],
        html.escape(secret),
        html.escape(secret, quote=False),
        html.escape(secret, quote=False).replace('"', "&quot;"),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        shlex.quote(f" {secret}")[2:-1],
    ]
    for text in once:
        yield text
        yield json.dumps(text)[1:-1]
        yield json.dumps(text, ensure_ascii=False)[1:-1]
