"""Slurm, as the queue sees it."""

from __future__ import annotations

import ipaddress
import itertools
import os
import re
import shlex
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dlmatrix.runners.cluster.job import JobDescription, JobState, Node, Stage
from dlmatrix.runners.cluster.names import origin_of
from dlmatrix.runners.cluster.scheduler import FoundJob, QueueFull, Scheduler, Unreachable
from dlmatrix.runners.config.settings import SlurmSettings
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.slurm import sbatch
from dlmatrix.runners.slurm.login import LoginNode
from dlmatrix.runners.slurm.states import ADVICE, SQUEUE_FORMAT, QueuedJob, read_queue, seconds_in, state_of
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict
from dlmatrix.runners.support.memo import Memo
from dlmatrix.runners.support.waiting import polls

_AT_ONCE = 3  # sbatch commands
_FINAL_STATE_SECONDS = 15
_NO_SLURM = 69
_NO_ANSWER = re.compile(r"Unable to contact|timed out|Zero Bytes were|in standby mode|Connection re(fused|set)")
_TOO_MANY_JOBS = re.compile(r"(Max|Grp)SubmitJob|temporarily unable to accept|temporarily unavailable")
_SQUEUE = shlex.join(["squeue", "--me", "--all", "--noheader", "--states=all", f"--format={SQUEUE_FORMAT}"])
_SURVEY = f"""
command -v sbatch >/dev/null || exit {_NO_SLURM}
cache=${{XDG_CACHE_HOME:-$HOME/.cache}}/dlmatrix
(umask 077 && mkdir -p "$cache/runs" "$cache/images") && {_SQUEUE} >/dev/null && echo "$cache"
"""


class Slurm(Scheduler):
    """One user's jobs on one cluster."""

    name = "Slurm"
    poll_seconds = 2  # squeue makes two requests
    hardware_advice = "Choose other nodes with --gpu-type, --partition or --sbatch-args."

    def __init__(self, login: LoginNode, run_id: str, settings: SlurmSettings) -> None:
        """Raises NoVerdict if Slurm does not answer there."""
        self.gateway = login
        self.place = f"Slurm at {login.name}"
        self._run_id = run_id
        self._settings = settings
        self._requests = threading.Semaphore(_AT_ONCE)
        self._beats = itertools.count()
        self._memo = Memo()
        self._ids: dict[str, str] = {}  # by name, that of the job which we follow
        self._unfinished: dict[str, set[str]] = defaultdict(set)  # a lost answer may have led to a second job
        reply = login.run(_SURVEY)
        if reply.code == _NO_SLURM:
            remedy = "Run this on a login node, or name one with --host."
            if settings.host:
                remedy = "Name a login node with --host, on which `ssh HOST sbatch --version` works."
            raise NoVerdict(f"There is no sbatch on {login.name}. {remedy}")
        if reply.code:
            raise NoVerdict(f"Could not use {self.place}: {explain(reply.errors)} Check `squeue`, and --shared-folder.")
        self.cache = reply.output.strip()
        self.runs_folder = f"{self.cache}/runs"

    def submit(self, job: JobDescription, cancel: CancelToken) -> None:
        folder, log = self._folder_of(job.name), shlex.quote(self._log_of(job.name))
        output = self._log_of(job.name).replace("%", "%%")
        options = ["--parsable", f"--chdir={folder}", f"--output={output}", *self.options_for(job)]
        # The log tells that an earlier try got this far, whose job Slurm may then have.
        script = f"""
            if [ -f {log} ]; then
                known=$(squeue --me --noheader --states=all --name={job.name} --format=%i) || exit
                [ -z "$known" ] || exec echo "$known"
            fi
            : >{log} && exec {shlex.join(["sbatch", *options])}
        """
        with self._requests:
            cancel.check()
            printed = self._ask("sbatch", script, sbatch.batch_script(job, folder), ADVICE)
        if not (number := re.search(r"^\d+", printed, re.MULTILINE)):
            raise NoVerdict(f"sbatch gave no job id: {explain(printed)} Check --sbatch-args.")
        self._ids[job.name] = number[0]
        self._unfinished[job.name].add(number[0])

    def try_out(self, job: JobDescription) -> None:
        """Raises NoVerdict if Slurm would refuse the job, or would never start it for its time limit."""
        trial = shlex.join(["sbatch", "--test-only", *self.options_for(job)])
        script = f'said=$({trial} 2>&1) && exec echo "$said"; echo "$said" >&2; exit 1'
        chosen = re.search(r" in partition (\S+)", self._ask("sbatch", script, "#!/bin/sh\n", ADVICE))
        # Unless the site has set EnforcePartLimits, sbatch takes a job that is too long. A QOS may lift the limit.
        if not chosen or sbatch.user_sets(r"--(time|qos)(=|$)|-[tq]", self._settings):
            return
        partition = self._settings.partition or chosen[1]
        limits = self._ask("sinfo", shlex.join(["sinfo", "--noheader", f"--partition={partition}", "--format=%l"]))
        if (longest := max(limits.split(), key=seconds_in, default=None)) and seconds_in(longest) < job.seconds:
            raise NoVerdict(
                f"The partition {partition} has a time limit of {longest}, which is less than the job asks for. "
                "Choose another --partition, or say --sbatch-args=--time=MINUTES."
            )

    def options_for(self, job: JobDescription) -> list[str]:
        gpu_type = sbatch.gpu_type_for(job.request, self._settings, lambda: self._memo("types", self._gpu_types))
        return sbatch.sbatch_options(job, self._run_id, gpu_type, self._settings)

    def poll(self, jobs: Sequence[JobDescription]) -> dict[str, JobState]:
        # Also for jobs that start between two polls. It costs Slurm nothing.
        beat, folders = next(self._beats), {self._folder_of(job.name) for job in jobs}
        beats = [f"echo {beat} >{shlex.quote(folder)}/heartbeat" for folder in folders]
        listed = defaultdict(list)
        for row in self._list("\n".join([*beats, _SQUEUE])):
            listed[row.name].append(row)
        return {job.name: self._state(job, listed[job.name]) for job in jobs}

    def cancel(self, names: Sequence[str]) -> None:
        # It also fails for a job that has just ended. The next poll tells which are left.
        if ids := [number for name in names for number in self._unfinished[name]]:
            self._ask("scancel", f"scancel {shlex.join(ids)} || {_SQUEUE} >/dev/null")

    def renew(self, nodes: Mapping[str, Sequence[Node]]) -> None:
        """Each poll does that, through the shared folder."""

    def script_on(self, job: str, node: Node, script: str, *, terminal: bool = False) -> str:
        flags = [f"--jobid={node.handle}", f"--nodelist={node.name}", "--nodes=1", "--ntasks=1", "--overlap"]
        flags += ["--mpi=none", "--quiet", "--chdir=/", *(["--pty"] if terminal else [])]
        return shlex.join(["exec", "srun", *flags, "sh", "-c", f"{sbatch.HIDE_SLURM}\n{script}"])

    def node_folder(self, job: str) -> str:
        return sbatch.node_folder(job, self._folder_of(job))

    def explain_end(self, job: str, state: JobState) -> JobState:
        # While its nodes clear up, a job's state does not say why it ended.
        for _ in polls(_FINAL_STATE_SECONDS, first_pause=1):
            rows = read_queue(self.gateway.run(f"{_SQUEUE} --name={job}").output)
            state = state_of(rows[0]) if rows else state
            if not rows or state.stage is Stage.GONE:
                break
        said = self.gateway.run(shlex.join(["tail", "-n", "5", self._log_of(job)])).output
        if said.strip():
            return replace(state, reason=f"{state.reason} {explain(said)}")
        if state.reason.startswith("FAILED"):
            advice = f"It wrote no log, so its node may not see {self.cache}. Name another with --shared-folder."
            return replace(state, reason=f"{state.reason} {advice}")
        return state

    def find_jobs(self) -> list[FoundJob]:
        rows = [row for row in self._list(_SQUEUE) if not row.has_finished]
        return list({row.name: FoundJob(row.name, row.comment.partition(" ")[0]) for row in rows}.values())

    def _list(self, script: str) -> list[QueuedJob]:
        rows = read_queue(self._ask("squeue", script))
        for row in rows:
            if row.has_finished:
                self._unfinished[row.name].discard(row.id)
            else:
                self._unfinished[row.name].add(row.id)
        return rows

    def _state(self, job: JobDescription, rows: Sequence[QueuedJob]) -> JobState:
        if not rows:
            return JobState(Stage.GONE, "Slurm no longer lists it.")
        row = min(rows, key=lambda row: (row.has_finished, row.id != self._ids.get(job.name)))
        state = state_of(row)
        if state.stage is not Stage.RUNNING:
            return state
        if job.request.nodes == 1:
            return replace(state, nodes=(Node(row.node_list, row.id),))
        return replace(state, nodes=self._memo(row.id, lambda: self._nodes_of(row)))

    def _nodes_of(self, row: QueuedJob) -> tuple[Node, ...]:
        # Looked up on the login node, as a node's own name often means 127.0.1.1 there.
        script = f"""
            names=$(scontrol show hostnames {shlex.quote(row.node_list)}) || exit
            for name in $names; do
                address=$(sinfo --all --noheader --Node --nodes="$name" --format=%o | head -n 1)
                echo "$name" $(getent ahostsv4 "${{address:-$name}}" | head -n 1 | cut -d' ' -f1)
            done
        """
        nodes = []
        for name, *found in map(str.split, self._ask("scontrol", script).splitlines()):
            addresses = [address for address in found if not ipaddress.ip_address(address).is_loopback]
            nodes.append(Node(name, row.id, *addresses))
        return tuple(nodes)

    def _gpu_types(self) -> set[str]:
        partition = [f"--partition={self._settings.partition}"] if self._settings.partition else []
        listed = self._ask("sinfo", shlex.join(["sinfo", "--noheader", *partition, "--format=%G"]))
        return set(re.findall(r"\bgpu:([^:(,\s]+):\d", listed))

    def _ask(self, program: str, script: str, stdin: str = "", advice: str = "") -> str:
        try:
            reply = self.gateway.run(script, os.fsencode(stdin))
        except HostLost as loss:
            raise Unreachable(str(loss)) from None
        if not reply.code:
            return reply.output
        message = f"`{program}` failed: {explain(reply.errors.replace(f'{program}: error: ', ''))}"
        if _TOO_MANY_JOBS.search(reply.errors):
            raise QueueFull(message)
        if _NO_ANSWER.search(reply.errors):
            raise Unreachable(message)
        raise NoVerdict(f"{message} {advice}".rstrip())

    def _folder_of(self, job: str) -> str:
        origin = origin_of(job)
        assert origin
        return Workspace(self.gateway, self.runs_folder, origin.lease).path

    def _log_of(self, job: str) -> str:
        return f"{self._folder_of(job)}/{job}.log"
