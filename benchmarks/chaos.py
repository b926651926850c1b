"""Many seeded runs in the lab, each with random faults and a signal: python -m benchmarks.chaos [RUNS]"""

import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate

from tests.lab.chaos import run_trial
from tests.lab.lab import Lab

LABS = 4


def run_seeds(seeds):
    trials = []
    with Lab() as lab:
        for seed in seeds:
            trials.append(trial := run_trial(lab, seed))
            print(f"seed {seed}: {trial.signal.name} after {trial.moment!r}, {', '.join(trial.faults)}", flush=True)
            for violation in trial.violations:
                print(f"VIOLATION with seed {seed}: {violation}", flush=True)
    return trials


def main(runs=200):
    with ProcessPoolExecutor(LABS) as pool:
        trials = [it for part in pool.map(run_seeds, [range(n, int(runs), LABS) for n in range(LABS)]) for it in part]
    delays = [it.seconds_to_terminate for it in trials if it.seconds_to_terminate is not None]
    violations = sum(len(it.violations) for it in trials)
    rows = [
        ("runs", len(trials)),
        *Counter(it.signal.name for it in trials).items(),
        ("instances launched", sum(it.launched for it in trials)),
        ("runs that left something for cleanup", sum(bool(it.left_before_cleanup) for it in trials)),
        ("violations", violations),
        (f"signal to terminate, median of {len(delays)}", f"{statistics.median(delays):.2f} s"),
        ("signal to terminate, slowest", f"{max(delays):.2f} s"),
        ("signal to terminate, over 1 s", sum(delay > 1 for delay in delays)),
    ]
    print(tabulate(rows))
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
