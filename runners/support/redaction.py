"""The secrets that this process knows, kept out of everything that it prints or stores."""

from __future__ import annotations

import html
import json
import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[hidden]"
SHORTEST = 4  # hiding anything shorter would garble logs and protect little
_SHOWN_BY_PYTEST = range(6, 121)  # characters of either end, where it shortens a value with "..."
_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
_URL_LOGIN = re.compile(r"(?<=://)([^/@\s]+)@")


class Redactor:
    """Replaces each secret, as it is and as the usual formats escape it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._spellings: tuple[bytes, ...] = ()  # longest first
        self._ends: tuple[tuple[bytes, bytes], ...] = ()  # likewise, each with what replaces it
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
        ends = {(os.fsencode(end), hidden.encode()) for line in lines for end, hidden in _ends(line)}
        with self._lock:
            self._ends = tuple(sorted(ends.union(self._ends), key=lambda pair: len(pair[0]), reverse=True))
            self._spellings = tuple(sorted(spellings.union(self._spellings), key=len, reverse=True))

    def add_keys(self, *keys: str | None) -> None:
        # S3-compatible servers take a dummy key such as "testing", which is a word that logs use.
        for key in keys:
            if key and len(key) >= 16:
                self.add(key)

    def add_urls(self, text: str) -> None:
        """Adds the password in each URL, or the token where there is only that."""
        for login in _URL_LOGIN.findall(text):
            password = login.rpartition(":")[2]
            self.add(password)
            self.add(unquote(password))

    @property
    def longest(self) -> int:
        return len(self._spellings[0]) if self._spellings else 0

    def redact_bytes(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, HIDDEN.encode())
        if b"..." in data:
            for end, hidden in self._ends:
                data = data.replace(end, hidden)
        return data

    def redact(self, text: str) -> str:
        return self.redact_bytes(text.encode(errors="replace")).decode(errors="replace")


def _ends(secret: str) -> Iterator[tuple[str, str]]:
    """What is left of the secret when its middle is cut out, and what to show for that."""
    for length in _SHOWN_BY_PYTEST:
        if length < len(secret):
            yield f"{secret[:length]}...", f"{HIDDEN}..."
            yield f"...{secret[-length:]}", f"...{HIDDEN}"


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
