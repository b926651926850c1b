"""One run with random faults and a signal at a random moment, and what it must never come to."""

import random
import signal
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from dlmatrix.matrix.planning.cost import INSTALL_SECONDS, PULL_SECONDS
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.serialize import UnreadableResult, loads
from dlmatrix.runners.aws.tags import deadline_of
from tests.lab.shell import wait_for
from tests.project import CELL, Project

API_FAULTS = {
    "no capacity": lambda faults, dice: faults.error("InsufficientInstanceCapacity", times=dice.randint(1, 6)),
    "quota": lambda faults, dice: faults.error("VcpuLimitExceeded", region="us-west-2"),
    "throttling": lambda faults, dice: faults.error("RequestLimitExceeded", times=3, after=dice.randint(0, 14)),
    "internal error": lambda faults, dice: faults.error("InternalError", times=2, after=dice.randint(0, 20)),
    "lost launch reply": lambda faults, dice: faults.lose_reply(action="RunInstances", times=dice.randint(1, 2)),
    "lost group reply": lambda faults, dice: faults.lose_reply(action="CreateSecurityGroup", times=1),
    "lost terminate reply": lambda faults, dice: faults.lose_reply(action="TerminateInstances", times=1),
    "slow launch": lambda faults, dice: faults.slow_reply(dice.uniform(0.2, 1.5), action="RunInstances"),
    "eventual consistency": lambda faults, dice: faults.lag(dice.randint(1, 2)),
    "dies after launch": lambda faults, dice: faults.die_after_launch(times=1),
    "never boots": lambda faults, dice: faults.never_boot(),
    "denied pull": lambda faults, dice: faults.deny_pull(),
    "new instance profile": lambda faults, dice: faults.new_instance_profile(dice.randint(1, 2)),
}
ACCOUNT_FAULTS = ["wrong clock", "tag-conditioned policy"]
# These strike once the host is up, or just before the signal if that comes first.
CONTROLLER_FAULTS = ["expired credentials", "outage", "sleeping laptop"]
HOST_FAULTS = {
    "dropped connection": lambda instance: instance.host.drop_connections(),
    "spot interruption": lambda instance: instance.interrupt(),
}
# The signal follows one of these lines by a random pause, so that a busy machine does not push all into start-up.
MOMENTS = [
    "Running on",
    "launching",
    "launching",
    "to boot",
    "pulling",
    "looking inside",
    "running",
    "passed",
    "tearing",
]
BOOT_SECONDS = 4
CHECK_SECONDS = 100
SCRIPT = 'echo ran >> "$DLMATRIX_JOB_OUTPUT/runs"; sleep 0.5; echo "the end"; exit {code}'


@dataclass
class Trial:
    seed: int
    faults: list
    signal: signal.Signals
    moment: str
    struck: list = field(default_factory=list)  # those of CONTROLLER_FAULTS and HOST_FAULTS that got their turn
    until_cleanup: list = field(default_factory=list, repr=False)
    launched: int = 0
    left_before_cleanup: int = 0
    seconds_to_terminate: float | None = None  # from a signal that can be caught, with a host up
    violations: list = field(default_factory=list)


def run_trial(lab, seed):
    dice = random.Random(seed)
    faults = dice.sample([*API_FAULTS, *HOST_FAULTS, *ACCOUNT_FAULTS, *CONTROLLER_FAULTS], dice.randint(1, 3))
    trial = Trial(seed, faults, dice.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]), dice.choice(MOMENTS))
    project, flags = _set_the_scene(lab, trial, dice)
    where = ["--run-id", f"chaos-{seed}", "--region", "us-west-2,us-east-1"]
    code, said = _run_and_signal(lab, project, trial, [*where, *flags], dice)
    trial.launched, trial.left_before_cleanup = len(lab.instances), len(lab.leftovers())
    violations = list(_violations_before_cleanup(lab, project, trial, said))
    for fault in trial.until_cleanup:
        lab.faults.remove(fault)
    cleanup = project.nox("-s", "cleanup", "--", *where)
    violations += _violations(lab, project, trial, code, said)
    trial.violations = [f"{violation}\n{said}{cleanup.stdout}" for violation in violations]
    return trial


def _set_the_scene(lab, trial, dice):
    lab.reset()
    flags = ["--spot", "--boot-timeout", BOOT_SECONDS]
    lab.account.shutdown_delay = dice.choice([0, 0.5])
    for name in trial.faults:
        if name in API_FAULTS:
            API_FAULTS[name](lab.faults, dice)
    if "wrong clock" in trial.faults:
        lab.account.clock_error = dice.choice([-1, 1]) * dice.randint(2, 13) * 60
    if "tag-conditioned policy" in trial.faults:
        lab.account.tag_conditioned_policy = True
        lab.faults.lag(dice.randint(1, 2))
    if "new instance profile" in trial.faults:
        lab.client("iam").create_instance_profile(InstanceProfileName="new")
        flags += ["--instance-profile", "new"]
    project = Project(lab.home / "project", lab)
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{lab.publish("busybox", "toy:1")}")']
    project.check("good", SCRIPT.format(code=0), memory_gib=1, timeout=CHECK_SECONDS)
    if dice.random() < 0.5:
        project.check("bad", SCRIPT.format(code=1), memory_gib=1, timeout=CHECK_SECONDS)
    return project, flags


def _run_and_signal(lab, project, trial, flags, dice):
    screen = lab.home / "screen"
    with screen.open("w") as file:
        process = project.start("-s", CELL, "--", *flags, stdout=file)
    outages = []

    def strike(names):
        for name in trial.faults:
            if name in names and name not in trial.struck:
                trial.struck.append(name)
                outages.extend(_strike(lab, trial, name, process, dice))

    def moment_has_come():
        if "looking inside" in screen.read_text():
            strike([*HOST_FAULTS, *CONTROLLER_FAULTS])
        return trial.moment in screen.read_text() or process.poll() is not None

    wait_for(moment_has_come, timeout=300)
    time.sleep(dice.uniform(0, 0.5))
    strike(CONTROLLER_FAULTS)
    up = _running(lab) and not lab.calls_to("TerminateInstances")
    sent = time.monotonic()
    process.send_signal(trial.signal)
    code = process.wait(timeout=300)
    for outage in outages:
        outage.join()
    if up and not outages and trial.signal != signal.SIGKILL and (ends := lab.calls_to("TerminateInstances")):
        trial.seconds_to_terminate = max(0, ends[0].time - sent)
    return code, screen.read_text()


def _strike(lab, trial, name, process, dice):
    """Lets a fault strike a run, and gives the threads that are to end it."""
    if name in HOST_FAULTS:
        for instance in _running(lab):
            HOST_FAULTS[name](instance)
    elif name == "expired credentials":
        trial.until_cleanup.append(lab.faults.expire_credentials())
    elif name == "sleeping laptop":
        process.send_signal(signal.SIGSTOP)
        time.sleep(dice.uniform(2, 8))
        for instance in _running(lab):
            if instance.host:
                instance.host.drop_connections()
        process.send_signal(signal.SIGCONT)
    else:
        outage = ExitStack()
        outage.enter_context(lab.outage())
        end = threading.Timer(dice.uniform(10, 70), outage.close)
        end.start()
        return [end]
    return []


def _running(lab):
    return [instance for instance in lab.instances if instance.state == "running"]


def _violations_before_cleanup(lab, project, trial, said):
    if trial.left_before_cleanup and not (project.result_files() and project.result()["leftovers"]):
        yield "left, and not named in the result"
    if trial.signal == signal.SIGKILL:
        return
    if "expired credentials" not in trial.struck:
        if trial.left_before_cleanup:
            yield "left by a signal that could be caught"
    elif "pulling" in said:  # so we were in, and SSH could end the host
        with suppress(TimeoutError):
            wait_for(lambda: not _running(lab), timeout=30)
        if _running(lab):
            yield "a host that SSH could reach was left to its timer"


def _violations(lab, project, trial, code, said):
    if left := lab.leftovers():
        yield f"left after cleanup: {left}"
    priced = BOOT_SECONDS + PULL_SECONDS + INSTALL_SECONDS + len(project.checks) * (60 + CHECK_SECONDS)
    for instance in lab.instances:
        timer = deadline_of(instance.tags).timestamp() - (instance.launched - lab.account.clock_error)
        # The deadline is set before the request is sent, which an outage delays.
        if not priced - 110 < timer < priced + 5:
            yield f"a timer of {timer:.0f} s, where {priced} s was priced"
    if sum(not (instance.reason or "").startswith("Server.") for instance in lab.instances) > 1:
        yield "double launch"
    if "dlmatrix itself failed" in said or ("Traceback" in said and "launching" in said):
        yield "traceback"
    if lab.instances and not project.result_files():
        yield "launched without a result"
    for path in project.result_files():
        try:
            result = loads(path.read_bytes())
        except UnreadableResult as why:
            yield f"unreadable result: {why}"
            continue
        green = [check for check in result.checks if not check.status.is_red]
        for check in green:
            if check.name == "bad" or (path.parent / check.log).read_text() != "the end\n":
                yield f"false green: {check.name}"
            if (runs := (path.parent / check.log).with_name("files") / "runs").exists() and runs.read_text() != "ran\n":
                yield f"ran twice: {check.name}"
        if code == 0 and result.status is not Status.PASSED:
            yield "false green: exit code 0"
