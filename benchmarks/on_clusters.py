"""What a long queue costs the scheduler, and us."""

import re
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.figures import Figure
from tests.clusters.sites import KubernetesSite, SlurmSite
from tests.lab.shell import wait_for

CHECKS = 500
WATCHED_SECONDS = 60


def queued_on_kubernetes(lab):
    with _site(KubernetesSite, lab) as site:
        yield from _long_queue(site, "Kubernetes", lambda: len(site.cluster.requests()))


def queued_on_slurm(lab):
    with _site(SlurmSite, lab) as site:
        site.move_to_the_login_node()
        yield from _long_queue(site, "Slurm", lambda: sum(site.cluster.requests().values()))


MEASURES = [queued_on_kubernetes, queued_on_slurm]


@contextmanager
def _site(kind, lab):
    if why_not := kind.obstacle():
        raise SystemExit(f"Cannot measure here: {why_not}.")
    with kind.cluster_type(lab) as cluster, kind(lab, cluster) as site:
        yield site


def _long_queue(site, name, count_requests):
    """The first few checks take the whole cluster, and the others wait."""
    for number in range(CHECKS):
        site.project.check(f"check{number}", "sleep 9999", memory_gib=5, timeout=3600)
    with (site.project.folder / "output").open("w") as output:
        began, process = time.monotonic(), site.start(stdout=output)
    peak = 0

    def watch(seconds):
        nonlocal peak
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            peak = max(peak, _megabytes(process.pid))
            time.sleep(0.1)

    wait_for(lambda: watch(5) or len(site.jobs()) == CHECKS, timeout=900)
    submitting = time.monotonic() - began
    watch(30)  # for the last pods to be made
    before = count_requests()
    watch(WATCHED_SECONDS)
    rate = (count_requests() - before) / WATCHED_SECONDS

    began = time.monotonic()
    process.terminate()
    wait_for(lambda: watch(0.5) or process.poll() is not None, timeout=600)
    ending, left = time.monotonic() - began, site.leftovers()
    subject = f"{CHECKS} checks in the queue of {name}"
    yield subject, Figure(f"{rate:.2f} requests a second, for at most 1.5", rate <= 1.5)
    yield subject, Figure(f"{peak:.0f} MB at the peak, for under 300", peak < 300)
    yield (
        subject,
        Figure(f"submitted in {submitting:.0f} s, and ended in {ending:.0f} s with {len(left)} left", not left),
    )


def _megabytes(pid):
    """The memory of a process and all its descendants, with shared pages counted once."""
    with suppress(OSError, TypeError):  # it has just ended
        own = int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1])
        children = []
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += (thread / "children").read_text().split()
        return own * 1024 / 1e6 + sum(map(_megabytes, children))
    return 0
