"""The same trivial checks under ReFrame and tmt."""

import subprocess
import time

REFRAME_TESTS = """
import reframe as rfm
import reframe.utility.sanity as sn

@rfm.simple_test
class Trivial(rfm.RunOnlyRegressionTest):
    number = parameter(range({count}))
    valid_systems = valid_prog_environs = ["*"]
    executable = "true"

    @sanity_function
    def succeeded(self):
        return sn.assert_eq(self.job.exitcode, 0)
"""


def reframe_seconds(folder, count):
    folder.mkdir()
    (folder / "trivial.py").write_text(REFRAME_TESTS.format(count=count))
    return _seconds(["reframe", "-c", "trivial.py", "--run"], folder, f"Ran {count}/{count} test case")


def tmt_seconds(folder, count):
    (folder / ".fmf").mkdir(parents=True)
    (folder / ".fmf/version").write_text("1")
    (folder / "tests.fmf").write_text("".join(f"/t{number}:\n  test: 'true'\n" for number in range(count)))
    (folder / "plan.fmf").write_text("discover: {how: fmf}\nprovision: {how: local}\nexecute: {how: tmt}\n")
    run = ["tmt", "--feeling-safe", "run", "--workdir-root", str(folder.parent / "tmt-work")]
    # Without `prepare`, which would install packages on this machine.
    return _seconds([*run, "discover", "provision", "execute", "report"], folder, f"{count} tests passed")


def _seconds(command, folder, proof):
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if proof not in done.stdout + done.stderr:
        raise SystemExit(f"{command[0]} did not pass every test:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.monotonic() - started
