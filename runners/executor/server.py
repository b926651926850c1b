"""A check's server: the commands that prepare it, start it and talk to it, and the verdict when it is at fault."""

from __future__ import annotations

import math
import re
import shlex
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dlmatrix.matrix.analysis.log_excerpt import last_error, tail_lines
from dlmatrix.matrix.planning.cost import setup_seconds
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import Failure, Status
from dlmatrix.matrix.results.text import shortened
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import KILLED, DetachedProcess, Exit
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.runtimes.base import HEALTHCHECK_STARTED, MODEL_FOLDER, SERVER_STARTED, Command
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.likely_secrets import shown_command
from dlmatrix.runners.support.waiting import polls
from dlmatrix.runners.verdict.judge import (
    Verdict,
    against_known_issues,
    failed_process,
    noting_near_misses,
    without_a_verdict,
)

_NEVER_READY, _ONLY_ON_LOOPBACK = 75, 76  # from `harness/client.sh`
_DYING_SECONDS = 3  # a client may notice a crash before the engine does
_EXEC_SECONDS = 5  # for a HEALTHCHECK to be started, which its own timeout does not count
_FOLDER_VARIABLE = re.compile(r"\$\{?(DLMATRIX_JOB_(?:FILES|MODEL))\b\}?")
_OF_THE_CLIENT = ("DLMATRIX_JOB_PROJECT", "DLMATRIX_JOB_KNOWN_ISSUES", "DLMATRIX_JOB_OUTPUTS")


class CheckServer:
    """The server of one attempt. It has a container of its own, whose network the check shares."""

    def __init__(
        self, job: Job, snapshot: Snapshot, artifacts: AttemptArtifacts, host: PreparedHost, check: Command
    ) -> None:
        """`check` is the command that would run the check if it had no server."""
        assert job.check.server
        self._job = job
        self._declared = job.check.server
        self._artifacts = artifacts
        self._runtime = host.runtime
        self._prepare_script = snapshot.of(job).prepare
        self._preparing = DetachedProcess(host.runtime.workspace)
        self._check = replace(check, variables={**check.variables, "DLMATRIX_JOB_MODEL": MODEL_FOLDER})
        if self._prepare_script:
            self._check = replace(self._check, model=f"{self._preparing.shared}/model")
        self._ending: Future[Exit] = Future()
        self._unhealthy: Verdict | None = None  # if its HEALTHCHECK never passed
        self._was_stopped = False
        self.process = DetachedProcess(host.runtime.workspace)
        self.log = artifacts.folder / "server.log"

    @property
    def command(self) -> Command:
        """The server's own. It gets the check's devices, `env` and secrets, and none of a rank's variables."""
        variables, check = self._check.variables, self._job.check
        arguments = [_FOLDER_VARIABLE.sub(lambda name: variables[name[1]], str(word)) for word in self._declared.args]
        names = ["DLMATRIX_JOB_FILES", "DLMATRIX_JOB_MODEL", *check.variables, *check.secrets]
        own = {name: variables[name] for name in names}
        return replace(self._check, arguments=arguments, variables=own, is_server=True)

    def client(self, command: Command) -> Command:
        """The same command for `launch.sh`, run beside the server once that is ready."""
        declared = self._declared
        # A shell is for finding out what is wrong with the server.
        reach = "inside" if declared.loopback or command.interactive else "outside"
        return replace(
            command,
            script="client.sh",
            arguments=[declared.ready, str(declared.timeout), reach, *command.arguments],
            variables={**self._check.variables, "DLMATRIX_JOB_URL": f"http://127.0.0.1:{declared.port}"},
            model=self._check.model,
            network_of=self.process.name,
        )

    def prepare(self, cancel: CancelToken) -> tuple[Verdict, Path] | None:
        """Runs the `prepare` script if there is one. If that fails, gives the verdict and its log."""
        if not self._prepare_script:
            return None
        variables = {**self._check.variables, **dict.fromkeys(_OF_THE_CLIENT, "")}
        script = f"{self._runtime.files}/{self._prepare_script}"
        command = replace(self._check, arguments=["none", script], variables=variables)
        scripts = replace(self._runtime.scripts(self._preparing, command), folders=["model"])
        path, setup, timeout = self.log.with_name("prepare.log"), setup_seconds(self._job.check), self._declared.timeout
        with self._artifacts.open(path) as log:
            ending = self._preparing.run(scripts, log.write, cancel, setup=setup, timeout=timeout)
        if ending.succeeded:
            return None
        if error := without_a_verdict(self._job, ending, path, self._runtime):
            return error, path
        verdict = failed_process(ending, path, timeout)
        return verdict._replace(reason=f"the script that prepares its server {verdict.reason}"), path

    @contextmanager
    def running(self, echo: Callable[[bytes], None], most_seconds: int, cancel: CancelToken) -> Iterator[CancelToken]:
        """Keeps the server up during the block, and gives a token that is set if the server ends."""
        has_started = threading.Event()
        with cancel.child() as alive, ThreadPoolExecutor(1) as pool:
            self._ending = pool.submit(self._follow, echo, has_started, most_seconds, cancel)
            self._ending.add_done_callback(lambda _: alive.set())
            self._ending.add_done_callback(lambda _: has_started.set())
            try:
                has_started.wait()
                yield alive
            finally:
                # On the host, and not by cancelling, so that its log is read to the end.
                if not self._ending.done():
                    self.process.stop()

    def allow_to_die(self, client: Exit) -> None:
        """After a client has failed, waits a moment to learn whether the server's end was the cause."""
        if not client.succeeded and not _refused_the_server(client):
            wait([self._ending], _DYING_SECONDS)

    def try_healthcheck(self, alive: CancelToken) -> None:
        """Runs the image's HEALTHCHECK until it passes, or has failed for as long as an engine would allow."""
        if not (healthcheck := self._runtime.healthcheck):
            return
        command = replace(self.command, arguments=healthcheck.command, healthcheck_of=self.process.name)
        seconds = math.ceil(healthcheck.timeout) + _EXEC_SECONDS
        for _ in polls(min(healthcheck.patience, self._declared.timeout), alive, longest_pause=2):
            process, said = DetachedProcess(self._runtime.workspace), bytearray()
            ending = process.run(self._runtime.scripts(process, command), said.extend, alive, setup=seconds)
            if ending.succeeded:
                return
        output = self._artifacts.redactor.redact(said.decode(errors="replace"))
        _, has_started, own_output = output.partition(HEALTHCHECK_STARTED)
        if not has_started:
            self._unhealthy = Verdict(Status.ERROR, f"The image's HEALTHCHECK could not be run: {explain(output)}")
            return
        outcome = f"exits with code {ending.code}: {explain(own_output)}"
        if ending.why == "timeout":
            outcome = f"takes longer than its timeout of {healthcheck.timeout:g} s."
        finding = f"image's HEALTHCHECK `{shlex.join(shown_command(healthcheck.command, ()))}` {outcome}"
        if self._job.check.is_built_in:
            self._artifacts.output.warnings.append(f"The {finding} This check's own port or model may be the cause.")
        else:
            self._unhealthy = self._misbehaved(f"the server answers, but the {finding}")

    def try_stopping(self, cancel: CancelToken) -> None:
        """Warns of a server that `docker stop` has to kill. That is no failure, as TensorFlow Serving is one such."""
        self._was_stopped = self._runtime.stop_server(self.process, cancel)
        if self._was_stopped and self._ending.result().code == KILLED:
            self._artifacts.output.warnings.append(
                "The server does not end when `docker stop` asks it to, and so is killed after 10 s. "
                "Start it with `exec` and have it handle SIGTERM, or put tini in front of it."
            )

    def fault(self, client: Exit | None, client_log: Path) -> Verdict | None:
        """The verdict, if the server is to blame. `client` is None if the server's end cut the check short."""
        ending = self._ending.result()
        if client and (ending.why == "stopped" or self._was_stopped):
            return self._fault_while_running(client, client_log)
        if client and client.succeeded and ending.code == 0:
            return None  # the check may have told it to shut down
        return without_a_verdict(self._job, ending, self.log, self._runtime) or self._died(ending)

    def _follow(
        self, echo: Callable[[bytes], None], has_started: threading.Event, most_seconds: int, cancel: CancelToken
    ) -> Exit:
        head = bytearray()
        with self._artifacts.open(self.log) as log:

            def take(data: bytes) -> None:
                log.write(data)
                echo(data)
                if not has_started.is_set():
                    head.extend(data)
                    if SERVER_STARTED.encode() in head:
                        has_started.set()

            scripts, setup = self._runtime.scripts(self.process, self.command), setup_seconds(self._job.check)
            return self.process.run(scripts, take, cancel, setup=setup, timeout=most_seconds)

    def _died(self, ending: Exit) -> Verdict:
        verdict = failed_process(ending, self.log, self._declared.timeout + self._job.check.timeout)
        assert verdict.failure
        reason, failure = f"the server {verdict.reason}", verdict.failure
        if failure.kind in ("exit", "signal") and not failure.error:
            words = self._last_words()
            reason, failure = f"{reason}. Its last words: {words}", replace(failure, error=words)
        judged = against_known_issues(self._job, Verdict(Status.FAILED, reason, failure), [failure.error or ""])
        return noting_near_misses(self._job, judged, self.log)

    def _fault_while_running(self, client: Exit, client_log: Path) -> Verdict | None:
        if not _refused_the_server(client):
            return self._unhealthy
        if client.code == _NEVER_READY:
            return self._never_ready(client_log)
        return self._misbehaved(
            f"the server listens on port {self._declared.port} of loopback alone, where nothing outside its "
            "container reaches it. Have it listen on 0.0.0.0, or declare Server(loopback=True)"
        )

    def _misbehaved(self, reason: str) -> Verdict:
        verdict = Verdict(Status.FAILED, reason, Failure("server", error=reason))
        return against_known_issues(self._job, verdict, [reason])

    def _never_ready(self, client_log: Path) -> Verdict:
        declared, answer = self._declared, "".join(tail_lines(logfile.tail(client_log), 1))
        reason = (
            f"the server was not ready within {declared.timeout} s, at {declared.ready} on port {declared.port} "
            f"({answer}). Its last words: {self._last_words()}"
        )
        return Verdict(Status.FAILED, reason, Failure("server", error=reason))

    def _last_words(self) -> str:
        said = logfile.tail(self.log).replace(SERVER_STARTED, "")
        return shortened(last_error(said) or " / ".join(tail_lines(said, 3)), 600) or "none"


def _refused_the_server(client: Exit) -> bool:
    return not client.started and client.code in (_NEVER_READY, _ONLY_ON_LOOPBACK)
