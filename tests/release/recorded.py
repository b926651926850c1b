"""What each released commit offered and wrote, as the files in its folder record it."""

import csv
import json
from pathlib import Path


class Release:
    def __init__(self, commit):
        self.commit = commit
        self.folder = Path(__file__).with_name(commit)
        self.results = self.folder / "results"
        self.earlier_results = self.folder / "earlier-results"

    def __str__(self):
        return self.commit

    def table(self, name):
        """The rows of a tab-separated file, as dictionaries."""
        with (self.folder / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    def stored_results(self):
        """Each stored result, by the name of its folder: the cell's, and then the model of --accelerator.

        No cell has two on one model, so no rule of merging decides what is shown.
        """
        return {
            path.parent.name: json.loads(path.read_bytes()) for path in sorted(self.results.glob("*/*/result.json"))
        }


FIRST, SECOND = RELEASES = Release("9b48c7e"), Release("fe6dde0")


def each(items_of):
    """A pair for each release and each of its items, to parametrise a test with."""
    return [(release, item) for release in RELEASES for item in items_of(release)]
