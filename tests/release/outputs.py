"""The commands whose JSON is promised, on inputs that bring out every key."""

import json
import shlex
import shutil
import sys

from dlmatrix import Metric
from tests.libraries.toys import git
from tests.project import CELL
from tests.release.recorded import FIRST, SECOND
from tests.release.user import NOXFILE_WITH_AXES

AS_JSON = ["--format", "json"]
# For each kind of output: the exit code and the arguments of each command that prints it.
FIRST_COMMANDS = {
    "list": [(0, ["-l", "--json", "-t", "cell"])],
    "plan": [(0, ["-s", "plan", "--", *AS_JSON, "--on", runner]) for runner in ("ec2", "sagemaker", "local")],
    "ci": [(0, ["-s", "ci", "--", "--format", "github", "--spot"])],
    "report": [
        (0, ["-s", "report", "--", *AS_JSON]),
        (0, ["-s", "report", "--", *AS_JSON, "--image", "763104351884.dkr.ecr.us-west-2.amazonaws.com/rented:1"]),
        (1, ["-s", "report", "--", *AS_JSON, "--strict", "*"]),
    ],
    "compare": [
        (1, ["-s", "compare", "--", *AS_JSON, "earlier", "results"]),
        (0, ["-s", "compare", "--", *AS_JSON, "results", "earlier"]),
    ],
}
SECOND_COMMANDS = {
    "list": [(0, ["-l", "--json", "-t", "cell"])],
    "plan": [
        *((0, ["plan", *AS_JSON, "--on", runner]) for runner in ("ec2", "sagemaker", "local")),
        (0, ["plan", *AS_JSON, "toy-1.0-gpu-*", "--accelerator", "T4,L4"]),
        (0, ["-f", "axes.py", "plan", *AS_JSON]),
    ],
    "cluster plan": [(0, ["plan", *AS_JSON, "--on", runner]) for runner in ("kubernetes", "slurm")],
    "ci": [(0, ["ci", "--format", "github", "--on", runner]) for runner in ("ec2", "local", "slurm")],
    "report": [
        (0, ["report", *AS_JSON]),
        (0, ["report", *AS_JSON, "--image", "198.18.0.1:5000/pods:1"]),
        (1, ["report", *AS_JSON, "--strict", "*"]),
        (1, ["report", *AS_JSON, "--strict", "--results", ".", "--skip-check", "third"]),  # history, and both releases
    ],
    "compare": [
        (1, ["compare", *AS_JSON, "earlier", "results"]),
        (0, ["compare", *AS_JSON, "results", "earlier"]),
        (1, ["compare", *AS_JSON, "older/earlier-results", "older/results"]),
    ],
    "baseline": [(0, ["baseline", "--results", "earlier"])],
}
COMMANDS = {FIRST: FIRST_COMMANDS, SECOND: SECOND_COMMANDS}
CASES = "def test_passes(): pass\ndef test_fails(): assert False\n"
MEASURES = """echo '{"accuracy": 0.5, "device": "cpu"}' > "$DLMATRIX_JOB_OUTPUT/metrics.json" """


def printed_json(user, release):
    """For each kind of output, the documents that its commands print."""
    shutil.copytree(release.results, user.folder / "results")
    shutil.copytree(release.earlier_results, user.folder / "earlier")
    shutil.copytree(FIRST.folder, user.folder / "older")
    (user.folder / "axes.py").write_text(NOXFILE_WITH_AXES)
    (user.folder / "results/damaged").mkdir()
    (user.folder / "results/damaged/result.json").write_text("{")

    commands = [(kind, code, arguments) for kind, typed in COMMANDS[release].items() for code, arguments in typed]
    replies = user.type_each((arguments, {}) for _, _, arguments in commands)
    documents = {kind: [] for kind in COMMANDS[release]}
    for (kind, code, _), reply in zip(commands, replies, strict=True):
        documents[kind].append(reply.json(code))
    return documents


def new_results(terminal, index):
    """The results of two runs: one on this interpreter, and one on wheels with all that can go on top."""
    terminal.check("measures", MEASURES, metrics=[Metric("accuracy", better="higher")])
    terminal.check("test_cases", CASES, ".py")
    terminal.check("too-new", "true", versions=">=2")
    git(terminal.folder, "init")
    git(terminal.folder, "commit", "--allow-empty", "--message=Start")
    reply = terminal.type(f"nox -s {CELL} -- --python {shlex.quote(sys.executable)} --run-id plain")
    assert reply.code == 1, reply.stderr

    for name in ("left", "right", "friend"):
        index.add(name, "1.0")
    terminal.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    terminal.axes = {"left": "1"}
    terminal.check("imports", "import friend, left, right", ".py", companions="friend")
    reply = terminal.type(f"dlmatrix {CELL} --on local --with right==1.0 --check imports --run-id on-top", index.env)
    assert reply.code == 0, reply.stderr
    return [json.loads(path.read_text()) for path in terminal.result_files()]


def _publish_a_breaking_release(terminal, index):
    """left 2.0 breaks the check, on 16 June."""
    for version, day in {"1.0": "01-01", "2.0": "06-16"}.items():
        index.add("left", version, f"2024-{day}")
    terminal.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "left"])']
    terminal.check("works", "import left\nassert left.version < '2'", ".py")
    return index.env | {"DLMATRIX_ON": "local", "DLMATRIX_CONFIRM": "1", "DLMATRIX_FORMAT": "json"}


def bisections(terminal, index):
    """One that finds the culprit, and one whose bad end passes."""
    variables = _publish_a_breaking_release(terminal, index)
    found = terminal.type(f"dlmatrix bisect {CELL} --check works --good 2024-06-14 --bad 2024-06-17", variables)
    ends = {"DLMATRIX_GOOD": "2024-06-01", "DLMATRIX_BAD": "2024-06-02"}
    return [found.json(), terminal.type(f"nox -s bisect -- {CELL}", variables | ends).json(code=1)]


def supported_ranges(terminal, index):
    """One that holds, and one for which the project declares too much."""
    variables = _publish_a_breaking_release(terminal, index)
    holds = terminal.type(f"nox -s supported -- {CELL} --check works --package 'left<2'", variables)
    terminal.write("pyproject.toml", "[project]\nname = 'mylib'\nversion = '1'\ndependencies = ['left>=1']\n")
    return [holds.json(), terminal.type(f"dlmatrix supported {CELL} --package left --strict", variables).json(code=1)]
