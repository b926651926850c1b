"""An image's own server, which a check talks to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dlmatrix.matrix.model.validation import PATH, SWITCH, TEXT, Kind, bad_name, bad_types, freeze_lists

_KINDS = {
    "port": Kind((int,), "the number of the port that it listens on"),
    "ready": TEXT._replace(example='a path, such as "/health"'),
    "args": Kind((*PATH.types, int, float), "a list of strings", is_list=True),
    "prepare": Kind((*PATH.types, type(None)), "a script's path"),
    "timeout": Kind((int,), "a whole number of seconds"),
    "loopback": SWITCH,
}


@dataclass(frozen=True, kw_only=True)
class Server:
    """Starts the image as `docker run IMAGE ARGS...` does, for as long as the check runs."""

    port: int = 8000
    ready: str = "/health"  # it is ready once a GET of this succeeds
    args: Sequence[str] = ()  # by default, the image's own
    prepare: str | os.PathLike[str] | None = None  # a script that first fills $DLMATRIX_JOB_MODEL
    timeout: int = 300  # to get ready, and for `prepare`
    loopback: bool = False  # it is meant to listen on loopback alone, where nothing outside its container reaches it

    def __post_init__(self) -> None:
        freeze_lists(self, "args")

    def type_problems(self) -> Iterator[str]:
        yield from (f"In its Server, {problem}" for problem in bad_types(self, _KINDS))

    def problems(self) -> Iterator[str]:
        """A sentence for each thing that is wrong with a declaration whose types are right."""
        if not 0 < self.port < 2**16:
            yield f"In its Server, port={self.port} is not usable. Give a number from 1 to 65535."
        if self.timeout < 1:
            yield f"In its Server, timeout={self.timeout} is not usable. Give a whole number, 1 or more."
        yield from bad_name("In its Server, the path", self.ready, r"/[!-~]*", '"/health"')
        if self.prepare is not None and not Path(self.prepare).is_file():
            yield f"there is no script {self.prepare} to prepare its Server. Paths count from the noxfile."
