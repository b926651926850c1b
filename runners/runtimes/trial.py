"""One start of an image as its users start it, and how that ended."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from dlmatrix.matrix.results.result import Start
from dlmatrix.matrix.results.text import shortened
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Exit, Scripts
from dlmatrix.runners.runtimes import start_failure, start_output
from dlmatrix.runners.support.cancellation import CancelToken

TRIAL_SECONDS = 20  # an entrypoint that is still running by then, and has not run the command, is a server's
_LINGERING_SECONDS = 5  # for an entrypoint to end after its command has
_FROM_DASH = re.compile(r"(/\S+|sh): \d+: ")
_KEPT_OUTPUT_BYTES = 2**16
_QUOTED_CHARACTERS = 190  # of each line


@dataclass
class Trial:
    """How one container that was started through its entrypoint ended. `ending.started`: the command ran."""

    ending: Exit
    output: str
    python_words: Sequence[str] = ()  # if it is one Python program with no shell around it, whose crash would end it
    scripts: Sequence[str] = ()  # the shell's code that it ran, if that was read
    failed_step: str = ""  # the program whose ending this is, if its script took no notice
    excused: Sequence[str] = ()  # the Python programs that failed at first and then worked, or that only asked
    has_only_chores: bool = False  # it was traced, and ran nothing but shells and the likes of `cat` and `sleep`
    starts_nothing: bool = False  # not even those, nor the image's CMD
    has_silent_steps: bool = False  # it was traced, and none of its Python programs printed anything
    flaw: str = ""  # of a server, as the end of a sentence
    doubt: str = ""  # likewise, if it is only worth a warning
    is_healthy: bool = False  # its HEALTHCHECK passed at the end
    listens: bool | None = None  # where its users reach it, if that was seen
    open_ports: tuple[str, ...] | None = None  # those of its EXPOSE, likewise
    is_root: bool | None = None  # whether root listens there, or else starts its last work, if that was seen

    def __post_init__(self) -> None:
        self.output = start_output.plain(self.output)

    @property
    def is_serving(self) -> bool:
        return self.ending.why == "timeout" and self.has_worked

    @property
    def has_worked(self) -> bool:
        """Whether it ended well, or was still running when its time was up."""
        return self.has_gone_on and not (self.flaw or self.shows_a_failure)

    @property
    def may_be_garbled(self) -> bool:
        """dash writes an error in pieces, and an engine may put the next line of the other stream between them."""
        return self.has_gone_on and bool(_FROM_DASH.search(self.output))

    @property
    def has_gone_on(self) -> bool:
        """Whether it ended with 0 or stayed up, whatever it printed."""
        return self.ending.succeeded or self.ending.why == "timeout"

    @property
    def hides_a_failure(self) -> bool:
        """Whether only its output tells that it has failed."""
        return self.has_gone_on and self.shows_a_failure

    @cached_property
    def shows_a_failure(self) -> bool:
        """`python train.py | tee log` exits with 0, and Django's reloader stays, whatever becomes of the program."""
        if start_output.has_dead_workers(self.output):
            return True
        has_ended = self.ending.why != "timeout"
        return start_failure.shows_a_failure(self._unexcused, has_ended, bool(self.python_words), self.is_healthy)

    @cached_property
    def _unexcused(self) -> str:
        """The output, without the errors that it is known to have got over."""
        output = start_failure.without_tolerated_steps(self.scripts, self.output)
        if self.listens:  # so its main program has outlived any error of its own
            output = start_failure.without_tracebacks_of(self.python_words, output)
        return start_failure.without_tracebacks_of(self.excused, output)

    @property
    def start(self) -> Start:
        if not self.has_worked:
            return "fails"
        if not self.is_serving:
            return "ends" if self.output.strip() and not self.has_silent_steps else "ends silently"
        if self.listens is None:
            return "stays up"
        return "listens" if self.listens else "stays up on no exposed port"

    def failure(self, where: str) -> str:
        """The end of a sentence about the program that was tried."""
        first, *later = start_output.last_words(self._unexcused) or [""]
        lines = [first, *takewhile(lambda line: not (start_output.NOTICE.search(line) or "--help" in line), later)]
        # An error says the most at its beginning.
        last_words = explain(" / ".join(shortened(line, _QUOTED_CHARACTERS) for line in lines[:3]))
        if self.ending.why == "timeout":
            flaw = "its workers die" if start_output.has_dead_workers(self.output) else "its output shows a failure"
            return f"keeps running {where}, but {flaw}: {last_words}"
        if self.failed_step:
            step = f"its step `{self.failed_step}` exits with code {self.ending.code}"
            # Only its errors are known, and it may have printed its reason elsewhere.
            return f"does not fail {where} when {step}" + (f": {last_words}" if first else ".")
        if self.ending.succeeded:
            return f"exits with code 0 {where}, but its output shows a failure: {last_words}"
        return f"exits with code {self.ending.code} {where}: {last_words}"


def run_trial(process: DetachedProcess, scripts: Scripts, cancel: CancelToken, seconds: int = TRIAL_SECONDS) -> Trial:
    """Runs one trial. Its output goes by way of a file, in which `harness/entrypoint.sh` can see it arrive."""
    began, heard = shlex.quote(f"{process.shared}/began"), shlex.quote(f"{process.shared}/heard")
    print_output = f"tail -c {_KEPT_OUTPUT_BYTES} {heard}"
    lines = [
        f": >{began} && : >{heard} && chmod a+r {heard}",
        f"({scripts.run}) >{heard} 2>&1",
        "code=$?",
        print_output,
        "exit $code",
    ]
    log, scripts = bytearray(), replace(scripts, run="\n".join(lines))
    ending = process.run(scripts, log.extend, cancel, setup=seconds, timeout=_LINGERING_SECONDS)
    if ending.why in ("timeout", "stopped"):  # the latter by a caller that has seen enough
        return Trial(replace(ending, why="timeout"), process.host.run(print_output, cancel=cancel).output)
    return Trial(ending, log.decode(errors="replace"))
