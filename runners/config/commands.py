"""The one table of commands. Each but `init` is a nox session too, and is `main` in its module in cli/commands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# Before a command's name, this always means ours, although the noxfile may have a session of that name.
PREFIX = "dlmatrix-"
_CELL = "pytorch-2.13-cpu-single"
_BEAR_ON_SKIPS = (*("--host", "--mnist", "--habana-suite", "--bucket", "--s3-endpoint", "--instance-profile"),)
_IN_PLACE_OF_A_CELL = "Judge by this shell line, in the project in this folder. It needs no cell and no noxfile."


class Command(NamedTuple):
    """What a command does, and what it takes besides options. Each option names its commands itself."""

    summary: str
    arguments: str
    example: Sequence[str]
    formats: Sequence[str] = ()  # the default first
    own_help: Mapping[str, str] = {}  # for the options that mean something particular here


COMMANDS = {
    "init": Command(
        "Write a noxfile and a CI workflow for the project in this folder.",
        "",
        ["--on", "ec2"],
        own_help={
            "--on": "Where the cells will run. That runner's own options are taken too. Default: local.",
            "--dry-run": "Say what would be written, and write nothing.",
        },
    ),
    "list": Command("List the cells, one a line.", "[CELL...]", ["pytorch-2.*-gpu-*"]),
    "plan": Command(
        "Show what would run, on which hosts and at what cost.",
        "[CELL...]",
        ["pytorch-2.0-gpu-*", "--max-cost", "20"],
        ["table", "json"],
        {"--on": "Where the cells would run. By default, on EC2."},
    ),
    "doctor": Command("Check credentials, permissions, quotas, network and engine.", "[CELL...]", ["--on", "ec2"]),
    "run": Command("Run many cells at once, sharing hosts.", "CELL...", ["pytorch-2.*-cpu-*", "--on", "local"]),
    "shell": Command(
        "Open a shell where a check runs, with all that it would have.",
        "CELL",
        [_CELL, "--on", "local"],
        own_help={"--command": "Run this line, and end with its exit code."},
    ),
    "report": Command(
        "Print the compatibility report. With --strict, it is the gate.",
        "[CELL...]",
        ["*", "--strict"],
        ["table", "markdown", "html", "junit", "json", "grid", "badge", "attestation"],
        {
            "--on": "Count only the results of this runner, and the checks that apply on it.",
            "--image": "Report only the results of this image.",
            **dict.fromkeys(_BEAR_ON_SKIPS, "Count the checks that apply to a run with this option."),
            **dict.fromkeys(["--with", "--with-requirements", "--group"], "Count only the results with this on top."),
            "--python": "Count only the results on wheels. With a version, only those on that Python.",
            "--check": "Report only these checks.",
            "--expect": "Require this check, or this package's checks, as a run with this option has them.",
            "--accelerator": "With --strict, require a pass on each of these models, such as T4 or A100.",
            "--baseline": "Do not count a pass whose metrics are worse than this file's, or with --strict not in it.",
            "--strict": "Be the release gate: fail unless every check that applies has passed.",
        },
    ),
    "compare": Command(
        "Show how the checks and the images of two result folders differ.",
        "BEFORE AFTER [CELL...]",
        ["results/last-week", "results/today"],
        ["table", "markdown", "json"],
        {
            "--strict": "Also fail for a check that has vanished or slowed, and for an image that has lost or "
            "downgraded a package, lost a module or its CA bundle, grown by over 20% or become root."
        },
    ),
    "baseline": Command(
        "Write what passing runs measured, for --baseline.",
        "[CELL...]",
        ["--output", "baseline.json"],
        ["json"],
        {
            "--image": "Take only the results of this image.",
            "--check": "Take only these checks.",
            "--output": "Write to this file. If it is a baseline already, its other figures are kept.",
        },
    ),
    "bisect": Command(
        "Find the release, the commit or the image that broke a check.",
        "[CELL]",
        [_CELL, "--check", "mnist", "--good", "2026-06-01"],
        ["table", "json"],
        {"--check": "The check to follow, if the cell has several.", "--command": _IN_PLACE_OF_A_CELL},
    ),
    "supported": Command(
        "Find the releases of a package with which a check passes.",
        "[CELL]",
        [_CELL, "--check", "mnist", "--package", "numpy"],
        ["table", "json"],
        {
            "--check": "The check to follow, if the cell has several.",
            "--command": _IN_PLACE_OF_A_CELL,
            "--package": "The package to try, with a range if you like. By default, every dependency.",
            "--strict": "Run each minor version in the project's declared range, and fail if one does not work.",
        },
    ),
    "ci": Command(
        "Divide cells among CI jobs, which get the options of run.",
        "[CELL...]",
        ["pytorch-2.13-*", "--format", "github"],
        ["github", "gitlab", "github-workflow"],
        {"--on": "Where the jobs run their cells. By default, on EC2."},
    ),
    "cache": Command("Show what is cached on this machine, with sizes.", "", ["--prune"]),
    "cleanup": Command(
        "End what earlier runs left: what has expired, or all of --run-id.",
        "",
        ["--on", "ec2", "--dry-run"],
        own_help={
            "--on": "Where to look. By default, in EC2 and SageMaker.",
            "--region": "Regions to look in. By default your AWS profile's, else us-west-2.",
            "--bucket": "Also look for SageMaker's files in this S3 bucket.",
            "--run-id": "End all that this run has left, whether or not it has expired.",
            "--dry-run": "Show what would be ended, and end nothing.",
        },
    ),
}
