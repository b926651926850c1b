"""Whatever happens between us and a running check, its verdict is true or is an error with the cause."""

import hashlib
import re

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL


@pytest.fixture(autouse=True)
def _nothing_is_ever_left(lab):
    yield
    assert not lab.leftovers()


def test_dropped_connections_lose_nothing_and_run_nothing_twice(lab, project):
    count = 'for n in $(seq 50); do echo "line $n"; sleep 0.1; done'
    project.check("count", f'echo ran >> "$DLMATRIX_JOB_OUTPUT/runs"; {count}; exit 7')
    process = project.start("-s", CELL)
    for line in ("line 9\n", "line 25\n"):
        wait_for(lambda line=line: project.has_logged(line))
        lab.instances[0].host.drop_connections()
    project.finish(process)

    assert project.outcome("count")["reason"] == "exited with code 7"
    assert project.log("count").read_text() == "".join(f"line {n}\n" for n in range(1, 51))
    assert (project.log("count").parent / "files/runs").read_text() == "ran\n"


def test_a_vanished_host_is_an_error(lab, project):
    project.check("long", "echo working; sleep 600", timeout=600)
    process = project.start("-s", CELL)
    wait_for(lambda: project.has_logged("working"))
    lab.instances[0].host.vanish()
    project.finish(process)

    assert project.statuses() == {"long": "error"}
    assert re.search("stopped answering.*EC2 lists it as running", project.result()["reason"])


def test_out_of_memory(lab, project):
    project.check("greedy", "dd if=/dev/zero of=/dev/null bs=1500M count=1", memory_gib=0.5)
    lab.account.prices["t3.small"] = 0.02
    project.run("--instance-type", "t3.small")

    assert project.statuses() == {"greedy": "failed"}
    assert project.result()["reason"].startswith("ran out of memory")


def test_a_full_disk(lab, project):
    project.check("hoarder", 'cat /dev/zero > "$DLMATRIX_JOB_OUTPUT/zeros"')
    lab.faults.small_disk("8m")
    project.run()

    assert project.statuses() == {"hoarder": "error"}
    assert project.result()["reason"].startswith("The disk is full")


def test_no_room_for_the_image(lab, project):
    project.check("hello", "true")
    lab.faults.small_docker_disk()
    project.run()

    assert re.search("no room.*--volume-size", project.result()["reason"])


def test_a_denied_pull(lab, project):
    project.check("hello", "true")
    lab.faults.deny_pull()
    project.run()

    assert re.search("denied the pull.*ecr:BatchGetImage", project.result()["reason"])


def test_files_that_root_closed_to_others_still_arrive(lab, project):
    hide = 'umask 077; cd "$DLMATRIX_JOB_OUTPUT"; mkdir own; echo mine > own/file'
    project.check("ends", hide)
    project.check("hangs", f"{hide}; sleep 600", timeout=1)
    project.run()

    for name in ("ends", "hangs"):
        assert (project.log(name).parent / "files/own/file").read_text() == "mine\n"


def test_200_mb_of_binary_output_arrives_exactly_in_flat_memory(lab, project):
    # With no colon, as random bytes may look like a URL with a login, which is hidden.
    flood = "head -c 2000000 /dev/urandom | tr : x > block; for n in $(seq 100); do cat block; done"
    project.check("flood", f'cd "$DLMATRIX_JOB_OUTPUT"; {flood}')
    # Not getrusage, whose peak includes that of the process which started nox.
    project.extra = """
        import atexit
        atexit.register(lambda: print(open("/proc/self/status").read()))
    """
    run = project.run()

    assert run.returncode == 0, run.stdout
    block = (project.log("flood").parent / "files/block").read_bytes()
    assert len(block) == 2_000_000
    assert hashlib.sha256(project.log("flood").read_bytes()).digest() == hashlib.sha256(block * 100).digest()
    assert int(re.search(r"VmHWM:\s+(\d+) kB", run.stdout)[1]) < 190_000


def test_names_arguments_and_variables_stay_text(lab, project):
    text = "a b'c\"d $(touch /pwned) `id` ; é * \\n\nnext"
    project.check("echo", 'printf "%s|" "$@" "$TEXT"', args=[text, ""], env={"TEXT": text})

    assert project.run("--tag", f"note={text}").returncode == 0
    assert project.log("echo").read_text() == f"{text}||{text}|"


def test_no_secret_reaches_a_log_a_result_or_the_screen(lab, project):
    key, password = "k" * 40, "index-password"
    project.check("nosy", 'env; env > "$DLMATRIX_JOB_OUTPUT/env"; exit 1')
    index = f"https://me:{password}@index.invalid/simple"
    run = project.nox("-v", "-s", CELL, "--", "--package-index", index, env={"AWS_SECRET_ACCESS_KEY": key})

    everything = run.stdout + "".join(
        path.read_text() for path in (project.folder / "results").rglob("*") if path.is_file()
    )
    assert "PIP_INDEX_URL=https://me:[hidden]@" in everything
    for secret in (key, password, "auth-token", "PRIVATE KEY"):
        assert secret not in everything
