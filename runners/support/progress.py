"""What a session says while it works: live rows on a terminal, plain lines anywhere else."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dlmatrix.matrix.results.text import dollars, printable, shortened
from dlmatrix.runners.support.redaction import Redactor

if TYPE_CHECKING:
    import rich.console
    import rich.progress

_LONGEST_STEP = 110


class Spending:
    """What rented hosts have cost up to this moment."""

    def __init__(self) -> None:
        self._rentals: dict[object, tuple[float, float, float | None]] = {}  # dollars an hour, the start, the end

    def begin(self, rental: object, usd_per_hour: float) -> None:
        self._rentals[rental] = usd_per_hour, time.monotonic(), None

    def end(self, rental: object) -> None:
        if rental in self._rentals:
            self._rentals[rental] = *self._rentals[rental][:2], time.monotonic()

    def so_far(self) -> float:
        now = time.monotonic()
        return sum(price * ((end or now) - start) / 3600 for price, start, end in list(self._rentals.values()))


class Progress:
    """Prints what is going on, without secrets. Any thread may call it."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._lock = threading.Lock()
        self._board: rich.progress.Progress | None = None
        self.overview: Callable[[], list[str]] = list  # the lines that a terminal shows above what is going on
        self.spending = Spending()

    def log(self, text: str) -> None:
        """Says what the overview shows on a terminal, wherever there is none."""
        if not self._board:
            self.say(text)

    def say(self, text: str) -> None:
        text = self._safe(text)
        with self._lock:
            try:
                if self._board:
                    self._board.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
                else:
                    print(text, flush=True)
            except OSError:
                # A closed pipe or terminal must not stop a teardown.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    @contextmanager
    def doing(self, text: str) -> Iterator[None]:
        """Says that something is going on, for as long as the block lasts."""
        board = self._board
        if board is None:
            self.say(text)
            yield
            return
        row = board.add_task(self._safe(text))
        try:
            yield
        finally:
            board.remove_task(row)

    @contextmanager
    def echo(self, source: str, wanted: bool) -> Iterator[Callable[[bytes], None]]:
        """A function that prints a program's output line by line, each after the name of its source."""
        unfinished = bytearray()

        def take(data: bytes) -> None:
            if not wanted:
                return
            *lines, unfinished[:] = (unfinished + data).split(b"\n")
            for line in lines:
                self.say(f"{source} | {line.decode(errors='replace')}")

        try:
            yield take
        finally:
            if unfinished:
                take(b"\n")

    @contextmanager
    def live(self) -> Iterator[None]:
        """On a terminal, shows the overview, and below it each thing that is going on as a row with a clock."""
        if not (sys.stdout and sys.stdout.isatty()):
            yield
            return
        from rich.live import Live
        from rich.progress import Progress as Board
        from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        board = Board(*columns)
        with Live(console=board.console, transient=True, get_renderable=lambda: self._view(board)):
            self._board = board
            try:
                yield
            finally:
                self._board = None

    def _view(self, board: rich.progress.Progress) -> rich.console.Group:
        from rich.console import Group
        from rich.text import Text

        lines = self.overview()
        if spent := self.spending.so_far():
            lines.append(f"Spent so far, at on-demand prices: {dollars(spent)}")
        return Group(*(Text(self._safe(line), no_wrap=True, overflow="ellipsis") for line in lines), board)

    def _safe(self, text: str) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return printable(self.redactor.redact(text)).encode(encoding, "replace").decode(encoding)


class IndentedProgress(Progress):
    """The progress of one run among many: set in below the lines of the whole, and with its steps cut short."""

    def __init__(self, whole: Progress, redactor: Redactor) -> None:
        super().__init__(redactor)
        self._whole = whole
        self.spending = whole.spending

    def say(self, text: str) -> None:
        self._whole.say(f"    {text}")

    @contextmanager
    def doing(self, text: str) -> Iterator[None]:
        # Secrets go first, as half of one would not be recognised.
        with self._whole.doing(f"    {shortened(self._safe(text), _LONGEST_STEP)}"):
            yield
