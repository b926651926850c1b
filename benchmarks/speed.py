"""What dlmatrix adds to the work itself, beside the alternatives: python -m benchmarks.speed [MEASURE...]"""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks import against_tox, on_clusters, on_ec2, on_this_machine
from tests.lab.lab import Lab, obstacle


@contextmanager
def new_folder():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


PLACES = {
    **dict.fromkeys([*on_this_machine.MEASURES, *against_tox.MEASURES], new_folder),
    **dict.fromkeys([*on_ec2.MEASURES, *on_clusters.MEASURES], Lab),
}
MEASURES = {measure.__name__: measure for measure in PLACES}


def main(names):
    if unknown := [name for name in names if name not in MEASURES]:
        raise SystemExit(f"There is no measure {unknown[0]}. Choose from {', '.join(MEASURES)}.")
    chosen = [MEASURES[name] for name in names or MEASURES]
    if any(PLACES[measure] is Lab for measure in chosen) and (why_not := obstacle()):
        raise SystemExit(f"Cannot measure here: {why_not}.")
    for measure in chosen:
        with PLACES[measure]() as place:
            for subject, figure in measure(place):
                print(f"{'met' if figure.met else 'MISSED':6}  {subject}: {figure.text}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
