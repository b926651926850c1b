"""Every option. Its flag, its variable and its key in pyproject.toml all derive from the field here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.model.axis import read_model
from dlmatrix.matrix.model.facts import RuntimeKind
from dlmatrix.matrix.model.launcher import Capabilities
from dlmatrix.matrix.planning.plan import PlanOptions
from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.parsers import Parser, Toleration
from dlmatrix.runners.config.pod_template import PodTemplate
from dlmatrix.runners.config.runner_table import RUNNERS

# Which commands an option is for. A cell's own session is `run`, and `ci` hands the options of `run` on to its jobs.
_SEARCHING = ("bisect", "supported")
_JUDGING = ("run", *_SEARCHING)
_RUNNING = (*_JUDGING, "shell")
_LAUNCHING = (*_RUNNING, "doctor")
_PLANNING = (*_LAUNCHING, "plan")
_SELECTING = (*_PLANNING, "report")  # those that work out which checks apply
_PRINTING = ("plan", "report", "compare", "baseline", "ci", *_SEARCHING)

_CACHE_GIB = 30

_Settings = TypeVar("_Settings", bound=type)


class Option(NamedTuple):
    """How one option is typed and read, and which commands it is for."""

    metavar: str  # empty for a switch
    read: Parser
    commands: Sequence[str]
    help: str
    commas: bool = True  # in a list, whether a comma separates values


class Group(NamedTuple):
    """The options that one class declares."""

    heading: str  # in the help
    runners: Sequence[str]  # the values of --on that they are for
    names: Sequence[str]


GROUPS: list[Group] = []


def _group(heading: str, *runners: str) -> Callable[[_Settings], _Settings]:
    def note(settings: _Settings) -> _Settings:
        GROUPS.append(Group(heading, runners or list(RUNNERS), list(settings.__annotations__)))
        return settings

    return note


def _option(
    default: object, metavar: str, read: Parser, commands: Sequence[str], help: str, commas: bool = True
) -> Any:
    return field(default=default, metadata={"option": Option(metavar, read, commands, help, commas)})


def _choice(choices: Sequence[str], commands: Sequence[str], help: str) -> Any:
    return _option(choices[0], "|".join(choices), parsers.one_of(*choices), commands, help)


def _switch(commands: Sequence[str], help: str) -> Any:
    return _option(False, "", parsers.boolean, commands, help)


# The help lists the groups in this order.
# fmt: off
@_group("Where to run")
@dataclass(frozen=True)
class RunnerSettings:
    """Which runner a command uses, and how far it may go."""

    on: str = _choice(["auto", *RUNNERS], [*_SELECTING, "ci", "cleanup", "init"], "Where cells run.")
    dry_run: bool = _switch([*_RUNNING, "cleanup", "init"], "Show the plan, and run nothing.")
    max_cost: float = _option(50.0, "USD", parsers.dollars, [*_RUNNING, "plan", "ci"],
        "The most that one command may spend.")
    max_hosts: int | None = _option(None, "N", parsers.whole(1, 500), ["run", "ci"],
        "How many hosts, or groups of hosts, work at once. On a cluster, how many nodes' worth of jobs are submitted "
        "at once. Default: 8, or 500 on a cluster.")


@_group("A command of your own")
@dataclass(frozen=True)
class ShellSettings:
    """What `shell` or a search runs."""

    command: str | None = _option(None, "LINE", str, ["shell", *_SEARCHING],
        "In a shell, run this line and end with its exit code. In a search, judge by this line in place of a check.")


@_group("The search")
@dataclass(frozen=True)
class SearchSettings:
    """What `bisect` and `supported` search."""

    good: str | None = _option(None, "WHEN", str, ["bisect"],
        "Where the check passed: a date, a run id, a lock file, a commit, an image's tag, or a version of --package.")
    bad: str | None = _option(None, "WHEN", str, ["bisect"], "Where the check fails, given in the same way.")
    package: str | None = _option(None, "NAME", parsers.package, _SEARCHING,
        "The package whose releases are searched. A range narrows that: 'torch>=2'.")
    confirm: int = _option(4, "N", parsers.whole(1, 100), _SEARCHING,
        "How many more times each side of an answer is run, to catch a flaky check.")


@_group("What counts")
@dataclass(frozen=True)
class ReportSettings:
    """How results are judged."""

    strict: bool = _switch(["report", "compare", "supported"],
        "Make report the release gate, compare fail on what vanished or slowed and on what an image has lost, and "
        "supported fail on a declared range that takes in a release that does not work.")
    allow: tuple[str, ...] = _option((), "GLOB", str, ["compare"],
        "With --strict, pass these intended regressions, such as package:pandas or size. Each one shows its name.")
    latest: bool = _switch(["report", "baseline"],
        "Take only each cell's newest image or wheels. Older builds are history.")
    max_age: float | None = _option(None, "DAYS", parsers.days, ["report"], "Results that are older do not count.")


@_group("Jobs and workflows")
@dataclass(frozen=True)
class CiSettings:
    """What `ci` writes."""

    job_per: str = _choice(["cell", "host"], ["ci"], "Whether each cell gets a job, or each shared host.")
    runs_on: tuple[str, ...] = _option((), "LABEL", parsers.matching(r"\w[\w ./=+:-]*", "self-hosted"), ["ci", "init"],
        "Run the cells' jobs on the CI system's runners that have all of these labels.")
    history: bool = _switch(["ci"],
        "Make the workflow run every night, keep the results of earlier nights, and open an issue for a failure.")
    publish: bool = _switch(["ci"], "Make the workflow keep history too, and publish the report on GitHub Pages.")


@_group("Output")
@dataclass(frozen=True)
class OutputSettings:
    """How a command's answer is written."""

    format: str | None = _option(None, "NAME", str.lower, _PRINTING, "How to print the answer.")
    output: Path | None = _option(None, "FILE", parsers.path, _PRINTING, "Write the answer to this file.")
    verbose: bool = _switch(["run", "plan", "report"],
        "Also show passed cases, metrics, what each cell tested, why other instance types were passed over, and what "
        "a cluster would be sent.")


@_group("Images")
@dataclass(frozen=True)
class ImageSettings:
    """Which image a cell runs, and where it is pulled from."""

    image: str | None = _option(None, "URI", parsers.image, [*_SELECTING, "baseline"],
        "Test this image in place of the cell's own.")
    registry_mirror: str | None = _option(None, "HOST[/PREFIX]", parsers.image, _PLANNING,
        "Pull AWS's images from this registry.")
    region: tuple[str, ...] = _option((), "NAME", parsers.region, [*_PLANNING, "cleanup"],
        "Regions to try, in order. By default your AWS profile's, else us-west-2.")


@_group("Packages")
@dataclass(frozen=True)
class PackageSettings:
    """Which Python packages a cell runs, and where they come from."""

    python: Path | str | None = _option(None, "PATH|VERSION", parsers.interpreter, _SELECTING,
        "Test this interpreter or virtual environment, on this machine. A version, such as 3.12, takes the cell's "
        "wheels on that Python, on any host.")
    with_: tuple[str | Path, ...] = _option((), "REQUIREMENT", parsers.requirement, _SELECTING,
        "Install this requirement, wheel or source folder on top of each cell.", commas=False)
    with_requirements: tuple[Path, ...] = _option((), "FILE", parsers.existing_file, _SELECTING,
        "Install what this requirements file lists on top of each cell.", commas=False)
    group: tuple[str, ...] = _option((), "NAME", str, _SELECTING,
        "Install this dependency group, from the pyproject.toml beside the noxfile, on top of each cell.")
    package_index: str | None = _option(None, "URL", parsers.matching(r"(https?|file)://\S+", "https://host/simple"),
        _RUNNING, "Install Python packages from this index.")
    max_cache: float | None = _option(None, "GIB", parsers.gibibytes, [*_RUNNING, "cache"],
        f"Keep the cache of environments and packages under this size, on each machine. Default: {_CACHE_GIB}.")

    @property
    def most_cache_bytes(self) -> int:
        return int(2**30 * (_CACHE_GIB if self.max_cache is None else self.max_cache))

    @property
    def has_with_packages(self) -> bool:
        """Whether anything is to be installed on top of each cell."""
        return bool(self.with_ or self.with_requirements or self.group)


@_group("What some checks need")
@dataclass(frozen=True)
class InputSettings:
    """What some checks need from the user."""

    mnist: Path | None = _option(None, "DIR", parsers.existing_path, _SELECTING, "Train on these MNIST files.")
    habana_suite: Path | None = _option(None, "PATH", parsers.existing_path, _SELECTING, "Habana's own test suite.")
    bucket: str | None = _option(None, "NAME", parsers.matching(r"[a-z0-9][a-z0-9.-]+", "my-bucket"),
        [*_SELECTING, "cleanup"],
        "An S3 bucket that checks may write to, and that holds the files of SageMaker's jobs.")
    s3_endpoint: str | None = _option(None, "URL", str, _SELECTING, "An S3-compatible server, in place of AWS's.")
    instance_profile: str | None = _option(None, "NAME_OR_ARN", str, _SELECTING, "The IAM instance profile for hosts.")

    @property
    def inputs(self) -> dict[str, str | Path]:
        """Those that the user gave, by the option's name."""
        given = {option.name.replace("_", "-"): getattr(self, option.name) for option in fields(InputSettings)}
        return {name: value for name, value in given.items() if value}


@_group("Checks")
@dataclass(frozen=True)
class PlanSettings(InputSettings, PackageSettings, ImageSettings):
    """What decides which checks run."""

    check: tuple[str, ...] = _option((), "GLOB", str, [*_SELECTING, "baseline"], "Run only these checks.")
    skip_check: tuple[str, ...] = _option((), "GLOB", str, [*_SELECTING, "baseline"], "Leave out these checks.")
    expect: tuple[str, ...] = _option((), "NAME", str, [*_SELECTING, "list"],
        "This package or program must be there, or this check must run. The cell fails otherwise.")
    retries: int = _option(0, "N", parsers.whole(0, 20), ["run", "plan"],
        "Rerun a failed check up to N times; a pass is then flaky.")
    accelerator: tuple[str, ...] = _option((), "MODEL", read_model, _SELECTING,
        "Run each cell on every one of these models, such as T4 or A100.")

    def names(self, check: str) -> bool:
        """Whether --check and --skip-check leave this check in."""
        if any(fnmatchcase(check, glob) for glob in self.skip_check):
            return False
        return any(fnmatchcase(check, glob) for glob in self.check or ["*"])

    def plan_options(self, runner: Capabilities) -> PlanOptions:
        return PlanOptions(
            runtime=self._runtime(runner),
            image=self.image,
            checks=self.check,
            skip_checks=self.skip_check,
            expected=self.expect,
            inputs=frozenset(self.inputs),
            retries=self.retries,
            runner=runner,
            has_with_packages=self.has_with_packages,
            accelerators=self.accelerator,
            only_wheels=isinstance(self.python, str),
        )

    def _runtime(self, runner: Capabilities) -> RuntimeKind | None:
        """None where it depends on which images the machine has, or where the cell's own wheels stand in."""
        if isinstance(self.python, Path):
            return "wheels"
        if self.image or not runner.prefers_wheels:
            return "image"
        return None


@_group("Debugging")
@dataclass(frozen=True)
class KeepSettings:
    """When a host is left up for debugging."""

    keep: str = _choice(["never", "failed", "always"], ["run", "plan"], "When to leave the host up for debugging.")
    keep_minutes: int = _option(30, "N", parsers.whole(1, 1440), ["run", "plan", "shell"],
        "How long a kept host, or one with a shell, stays up.")

    @property
    def keep_seconds(self) -> int:
        return 0 if self.keep == "never" else 60 * self.keep_minutes


@_group("Runs and their results")
@dataclass(frozen=True)
class RunSettings(KeepSettings, InputSettings, PackageSettings):
    """How a plan is carried out, on any runner."""

    pytest_args: tuple[str, ...] | None = _option(None, "ARGUMENTS", parsers.words, _RUNNING,
        "Give pytest these too, in one quoted string. Files or cases among them run in place of the check's own. "
        "The result is partial, and never reused.")
    baseline: Baseline | None = _option(None, "FILE", parsers.baseline, [*_JUDGING, "report"],
        "Fail a check whose metrics are worse than this file's by more than their tolerance.")
    live: bool = _switch(_RUNNING, "Print the output of installs and of checks on hosts as it comes.")
    failed: bool = _switch(["run"], "Repeat only what failed, or had no verdict, in --results.")
    reuse: bool = _switch(["run"], "Do not run a check that has passed on the very same things in --results.")
    fail_fast: bool = _switch(["run"],
        "End the run, and its hosts, at the first failure. What did not run has no verdict.")
    results: Path = _option(Path("results"), "DIR", parsers.path, [*_RUNNING, "report", "baseline"],
        "Where results are written and read.")
    max_log: int = _option(256, "MIB", parsers.whole(1, 100_000), _JUDGING, "A longer log keeps its head and its tail.")


@_group("Leftovers")
@dataclass(frozen=True)
class CleanupSettings(RunnerSettings):
    """What `cleanup` may end, and `cache` remove."""

    run_id: str | None = _option(None, "ID", parsers.matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "nightly-17"),
        [*_RUNNING, "cleanup"],
        "Names this run's results and tags its resources. By default, the time and a random suffix.")
    prune: bool = _switch(["cache"], "Remove all that no run is using, or with --max-cache as much as it takes.")
    any_owner: bool = _switch(["cleanup"], "Also end what other IAM users and roles left behind.")


@_group("EC2 and SageMaker", "ec2", "sagemaker")
@dataclass(frozen=True)
class AwsSettings(InputSettings, ImageSettings):
    """What EC2 and SageMaker share."""

    instance_type: str | None = _option(None, "TYPE", str.lower, _PLANNING,
        "Use this type, not the cheapest that fits.")
    boot_timeout: int = _option(600, "SECONDS", parsers.whole(1, 7200), [*_RUNNING, "plan", "cleanup"],
        "How long a host may take to let us in.")
    volume_size: int | None = _option(None, "GIB", parsers.whole(1, 16384), _LAUNCHING,
        "The root volume. By default 150, or 512 for Neuron and 1000 for Habana.")
    tag: tuple[tuple[str, str], ...] = _option((), "KEY=VALUE", parsers.tag, _LAUNCHING,
        "Tags for every resource.", commas=False)


@_group("EC2", "ec2")
@dataclass(frozen=True)
class Ec2Settings(KeepSettings, AwsSettings):
    """How instances are launched and reached."""

    spot: bool = _switch(_LAUNCHING, "Try spot instances before on-demand ones.")
    ami: str | None = _option(None, "ID", parsers.resource("ami"), _LAUNCHING, "Boot this AMI, not AWS's latest.")
    subnet: tuple[str, ...] = _option((), "ID", parsers.resource("subnet"), _LAUNCHING,
        "Subnets, in place of the default VPC's.")
    security_group: tuple[str, ...] = _option((), "ID", parsers.resource("sg"), _LAUNCHING,
        "Your own groups. None is created then.")
    ssh_cidr: str | None = _option(None, "CIDR", parsers.cidr, _LAUNCHING,
        "Who may reach SSH. By default, this machine alone.")
    kms_key: str | None = _option(None, "ID", str, _LAUNCHING, "Encrypt root volumes with this key.")
    key_name: str | None = _option(None, "NAME", str, _LAUNCHING, "Your own EC2 key pair. Needs --ssh-key.")
    ssh_key: Path | None = _option(None, "FILE", parsers.existing_path, _LAUNCHING, "Log in with this private key.")
    ssh_user: str | None = _option(None, "NAME", parsers.matching(r"\w[\w.-]*", "ubuntu"), _LAUNCHING,
        "The login name. By default ubuntu on an Ubuntu AMI, else ec2-user.")
    ssh_proxy: str | None = _option(None, "COMMAND", str, _LAUNCHING,
        "Reach hosts through this command. %h is the address, %p the port, %r the user, %i the instance id.")


@_group("SageMaker", "sagemaker")
@dataclass(frozen=True)
class SageMakerSettings(AwsSettings):
    """How SageMaker's jobs run."""

    role: str = _option("SageMakerRole", "NAME_OR_ARN",
        parsers.matching(r"(arn:aws[a-z-]*:iam::\d{12}:role/([\w+=,.@-]+/)*)?[\w+=,.@-]{1,64}", "SageMakerRole"),
        ["run", "doctor"], "The IAM role that SageMaker's jobs and endpoints run as.")


@_group("Your servers", "ssh", "slurm")
@dataclass(frozen=True)
class SshSettings:
    """The user's own servers."""

    host: tuple[str, ...] = _option((), "[USER@]HOST[:PORT]", parsers.server, [*_SELECTING, "cleanup"],
        "Servers for --on ssh, or the login node for --on slurm.")
    ssh_config: Path | None = _option(None, "FILE", parsers.existing_path, [*_LAUNCHING, "cleanup"],
        "Read this in place of ~/.ssh/config.")


@_group("Kubernetes and Slurm", "kubernetes", "slurm")
@dataclass(frozen=True)
class ClusterSettings:
    """What Kubernetes and Slurm share."""

    queue_timeout: int = _option(240, "MINUTES", parsers.whole(1, 10080), _PLANNING,
        "How long a job may wait in a cluster's queue.")
    extra_memory: int = _option(1, "GIB", parsers.whole(0, 4096), _PLANNING,
        "What a job on a cluster asks for on top of its check's memory_gib.")


@_group("Kubernetes", "kubernetes")
@dataclass(frozen=True)
class KubernetesSettings(ClusterSettings):
    """Where on Kubernetes pods run, and as whom."""

    kube_context: str | None = _option(None, "NAME", str, [*_LAUNCHING, "cleanup"],
        "Use this context of kubectl's, not its current one.")
    namespace: str | None = _option(None, "NAME", parsers.kubernetes_name, [*_LAUNCHING, "cleanup"],
        "By default, the context's.")
    node_selector: tuple[tuple[str, str], ...] = _option((), "KEY=VALUE", parsers.label, _PLANNING,
        "Run only on nodes with this label.")
    toleration: tuple[Toleration, ...] = _option((), "KEY[=VALUE][:EFFECT]", parsers.toleration, _PLANNING,
        "Also run on nodes with this taint.")
    service_account: str | None = _option(None, "NAME", parsers.kubernetes_name, _PLANNING,
        "Run pods as this service account.")
    pull_secret: tuple[str, ...] = _option((), "NAME", parsers.kubernetes_name, _PLANNING,
        "Pull images with this Secret.")
    queue_label: tuple[tuple[str, str], ...] = _option((), "[KEY=]VALUE", parsers.queue_label, _PLANNING,
        "Label each Job and pod with this. Without a key, it is the name of a Kueue queue.")
    pod_template: PodTemplate = _option(PodTemplate(), "FILE", parsers.pod_template, _PLANNING,
        "Merge this part of a pod's specification, in YAML or JSON, into every pod.")


@_group("Slurm", "slurm")
@dataclass(frozen=True)
class SlurmSettings(ClusterSettings, SshSettings):
    """What sbatch is told."""

    partition: str | None = _option(None, "NAME", parsers.matching(r"[\w.+,-]+", "gpu"), _PLANNING,
        "The Slurm partition, or several with commas. By default, the cluster's.")
    account: str | None = _option(None, "NAME", parsers.matching(r"[\w.+@:/-]+", "my-project"), _PLANNING,
        "The Slurm account to charge.")
    gpu_type: tuple[tuple[str, str], ...] = _option((), "[MODEL:]TYPE", parsers.gpu_type, _PLANNING,
        "What Slurm calls the GPUs to use: for every GPU job, or for those on that model.")
    sbatch_args: tuple[str, ...] | None = _option(None, "ARGUMENTS", parsers.sbatch_arguments, _PLANNING,
        "Give sbatch these too, in one quoted string.")
    shared_folder: str | None = _option(None, "DIR", parsers.matching(r"/[^:,\n]*", "/scratch/me"),
        [*_LAUNCHING, "cleanup"],
        "A folder that Slurm's nodes share with the login node, for images and files. By default, ~/.cache there.")
# fmt: on


@dataclass(frozen=True)
class Settings(
    SearchSettings,
    ShellSettings,
    SlurmSettings,
    KubernetesSettings,
    SageMakerSettings,
    Ec2Settings,
    CleanupSettings,
    OutputSettings,
    CiSettings,
    ReportSettings,
    RunSettings,
    PlanSettings,
):
    """Every option. Only the command line and a runner hold them all: other code takes the group that it needs."""

    @property
    def is_on_cluster(self) -> bool:
        return self.on in RUNNERS and RUNNERS[self.on].is_cluster

    @property
    def most_hosts(self) -> int:
        """--max-hosts, or its default. A cluster has a queue of its own, and needs none from us."""
        return self.max_hosts or (500 if self.is_on_cluster else 8)

    def conflict(self) -> str | None:
        """Why these options cannot be used together, if they cannot."""
        if self.python and self.image:
            return "--python and --image each say what to test. Give one of them."
        if isinstance(self.python, Path) and self.on not in ("auto", "local"):
            return f"--python names an interpreter on this machine. Drop it, or drop --on {self.on}."
        runner = RUNNERS[self.on].capabilities if self.on in RUNNERS else Capabilities()
        if self.python and not runner.runs_wheels:
            return f"--on {self.on} runs container images alone, and no wheels. Drop --python, or use --on ec2."
        if self.has_with_packages and runner.refuses_with_packages:
            return runner.refuses_with_packages
        if self.fail_fast and self.keep != "never":
            return "--fail-fast ends the hosts that --keep would leave up. Give one of them."
        if self.on == "ssh" and not self.host:
            return "--on ssh needs a server: add --host [USER@]HOST[:PORT]."
        if self.on == "slurm" and len(self.host) > 1:
            return "--on slurm takes one --host, the login node."
        if self.is_on_cluster and self.keep != "never":
            return "A job on a cluster ends with its check, so there is nothing to --keep. Use the shell command."
        if self.key_name and not self.ssh_key:
            return "--key-name needs --ssh-key, the file with that key pair's private half."
        if len(self.tag) > 44:
            return "AWS allows 50 tags, of which dlmatrix takes 6. Give at most 44 with --tag."
        return None
