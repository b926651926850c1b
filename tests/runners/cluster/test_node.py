"""A job's main process, and scripts on its node, run here for real."""

import io
import random
import shlex
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.job import JobState, Stage
from dlmatrix.runners.cluster.node import NodeWorkspace, NotReady, main_script, wait_until_ready
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.hosts.base import Disconnected
from dlmatrix.runners.hosts.detached import KILLED_FOR_MEMORY, DetachedProcess, Scripts
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict
from tests.lab.shell import wait_for
from tests.project import REPOSITORY
from tests.runners.cluster.schedulers import InMemory, described, quick_queue

REQUEST = Request(1, 2, 4)


class Impatient(CancelToken):
    def sleep(self, seconds):
        super().sleep(0)


@pytest.fixture
def scheduler():
    return InMemory()


@pytest.fixture
def host(scheduler):
    queue = quick_queue(scheduler)
    with queue.running(described(), NEVER) as state:
        yield NodeHost(queue, described().name, state.nodes[0])


@contextmanager
def main_process(folder, patience=120):
    script = main_script(shlex.quote(str(folder / "job's")), str(folder / "beat"), REQUEST)
    script = script.replace("dlmatrix_patience=120", f"dlmatrix_patience={patience}")
    with subprocess.Popen(["env", "FROM_ENTRYPOINT=yes", "sh", "-c", script], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def workspace_on(host, folder):
    node = wait_until_ready(host, shlex.quote(str(folder / "job's")), REQUEST, 60, NEVER)
    workspace = NodeWorkspace(node, str(folder / "files"))
    (folder / "files").mkdir()
    (folder / "files/lib").symlink_to(REPOSITORY)
    return node, workspace


@pytest.mark.parametrize("seed", range(20))
def test_any_bytes_and_the_exit_code_come_through(host, scheduler, seed):
    chance = random.Random(seed)
    data = bytes(chance.choices(b"\x1e\x00\n0a\xff", k=chance.randrange(200)))
    # The transport hands them on a few at a time, and has an exit code of its own.
    scheduler.transport = f"{{ {{script}}; }} | dd bs={chance.randint(1, 30)} 2>/dev/null; exit 1"
    output, code = bytearray(), chance.randrange(256)
    assert host.stream(f"cat; exit {code}", io.BytesIO(data), output.extend, print, NEVER) == code
    assert output == data


def test_a_connection_that_breaks_with_exit_code_0_is_no_success(host, scheduler):
    scheduler.transport = "echo half; echo error: stream reset >&2"
    with pytest.raises(Disconnected):
        host.stream("true", io.BytesIO(), print, print, Impatient())
    with pytest.raises(HostLost, match="stream reset"):
        host.run("true", cancel=Impatient())


def test_the_scheduler_explains_a_connection_that_ended_with_the_job(host, scheduler):
    scheduler.transport = "exit 137"
    scheduler.jobs[described().name] = JobState(Stage.ENDED, "Evicted.")
    with pytest.raises(HostLost, match="Memory ended the job while it ran on node: Evicted"):
        host.run("true")


def test_a_whole_job_that_is_killed_for_memory_is_the_verdict_of_its_process(host, scheduler, tmp_path):
    with main_process(tmp_path):
        _, workspace = workspace_on(host, tmp_path)
        scheduler.transport = "exit 137"
        scheduler.jobs[described().name] = JobState(Stage.ENDED, "OOMKilled.", out_of_memory=True)
        assert DetachedProcess(workspace).run(Scripts("true"), print, NEVER, setup=60) == KILLED_FOR_MEMORY


def test_a_process_descends_from_the_main_one_and_ends_with_it(host, tmp_path):
    with main_process(tmp_path) as main:
        node, workspace = workspace_on(host, tmp_path)
        assert (node.machine.hardware.cores, node.machine.hardware.memory_gib) == (3, 4)
        log = bytearray()

        def end_the_job(data):
            log.extend(data)
            main.terminate()

        script = 'echo "$FROM_ENTRYPOINT $MAX_JOBS $$"; exec sleep 999'
        with suppress(NoVerdict):  # the folder may go before the last line has been read from it
            DetachedProcess(workspace).run(Scripts(script), end_the_job, NEVER, setup=60)
    inherited, workers, pid = log.decode().split()
    assert (inherited, workers) == ("yes", "3")
    assert not Path("/proc", pid).exists()
    assert not (tmp_path / "job's").exists()


def test_the_main_process_ends_when_the_heartbeat_stops(tmp_path):
    with main_process(tmp_path, patience=1) as main:
        wait_for(lambda: main.poll() is not None)
    assert main.returncode == 1
    assert not (tmp_path / "job's").exists()


def test_a_main_process_that_never_begins_is_said_to(host, tmp_path):
    with pytest.raises(NotReady):
        wait_until_ready(host, str(tmp_path), REQUEST, 0, NEVER)


def test_the_scheduler_explains_a_process_that_its_node_has_stopped(host, scheduler, tmp_path):
    with main_process(tmp_path):
        process = DetachedProcess(workspace_on(host, tmp_path)[1])

        def evict(_):
            subprocess.run(["sh", REPOSITORY / "container_tests/harness/job.sh", "stop", process.folder], check=True)
            scheduler.jobs[described().name] = JobState(Stage.ENDED, "Evicted.")

        with pytest.raises(HostLost, match="Evicted"):
            process.run(Scripts("echo running; sleep 60"), evict, NEVER, setup=60)
