"""Set-up commands, which must work and must say why when they do not."""

import subprocess
import time


class LabError(Exception):
    """The lab itself is broken, as opposed to the product under test."""


def sh(script, *args, **options):
    """Run a script with `args` as $1, $2 ... and return its output."""
    command = ["sh", "-ec", script, "sh", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise LabError(f"exit {done.returncode} from:\n{script}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def wait_for(predicate, timeout=120):
    """The first true value of `predicate()`. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{predicate} was still false after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
