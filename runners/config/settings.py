"""Every option. Its flag, its variable and its key in pyproject.toml all derive from the field here."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.model.axis import read_model
from dlmatrix.matrix.model.facts import RuntimeKind
from dlmatrix.matrix.model.launcher import Capabilities
from dlmatrix.matrix.planning.plan import PlanOptions
from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.parsers import Parser, Toleration
from dlmatrix.runners.config.runner_table import RUNNERS


class Option(NamedTuple):
    """How one option is typed and read."""

    metavar: str  # empty for a switch
    read: Parser
    help: str
    commas: bool = True  # in a list, whether a comma separates values


def _option(default: object, metavar: str, read: Parser, help: str, commas: bool = True) -> Any:
    return field(default=default, metadata={"option": Option(metavar, read, help, commas)})


def _choice(*choices: str, help: str) -> Any:
    return _option(choices[0], "|".join(choices), parsers.one_of(*choices), help)


def _switch(help: str) -> Any:
    return _option(False, "", parsers.boolean, help)


# fmt: off
@dataclass(frozen=True)
class ImageSettings:
    """Which image a cell runs, and where it is pulled from."""

    image: str | None = _option(None, "URI", parsers.image, "Test this image in place of the cell's own.")
    registry_mirror: str | None = _option(None, "HOST[/PREFIX]", parsers.image,
        "Pull AWS's images from this registry.")
    region: tuple[str, ...] = _option((), "NAME", parsers.region,
        "Regions to try, in order. By default your AWS profile's, else us-west-2.")


@dataclass(frozen=True)
class PackageSettings:
    """Which Python packages a cell runs, and where they come from."""

    python: Path | str | None = _option(None, "PATH|VERSION", parsers.interpreter,
        "Test this interpreter or virtual environment, on this machine. A version, such as 3.12, takes the cell's "
        "wheels on that Python, on any host.")
    with_: tuple[str | Path, ...] = _option((), "REQUIREMENT", parsers.requirement,
        "Install this requirement, wheel or source folder on top of each cell.", commas=False)
    with_requirements: tuple[Path, ...] = _option((), "FILE", parsers.existing_file,
        "Install what this requirements file lists on top of each cell.", commas=False)
    group: tuple[str, ...] = _option((), "NAME", str,
        "Install this dependency group, from the pyproject.toml beside the noxfile, on top of each cell.")
    package_index: str | None = _option(None, "URL", parsers.matching(r"(https?|file)://\S+", "https://host/simple"),
        "Install Python packages from this index.")

    @property
    def has_with_packages(self) -> bool:
        """Whether anything is to be installed on top of each cell."""
        return bool(self.with_ or self.with_requirements or self.group)


@dataclass(frozen=True)
class InputSettings:
    """What some checks need from the user."""

    mnist: Path | None = _option(None, "DIR", parsers.existing_path, "Train on these MNIST files.")
    habana_suite: Path | None = _option(None, "PATH", parsers.existing_path, "Habana's own test suite.")
    bucket: str | None = _option(None, "NAME", parsers.matching(r"[a-z0-9][a-z0-9.-]+", "my-bucket"),
        "An S3 bucket that checks may write to, and that holds the files of SageMaker's jobs.")
    s3_endpoint: str | None = _option(None, "URL", str, "An S3-compatible server, in place of AWS's.")
    instance_profile: str | None = _option(None, "NAME_OR_ARN", str, "The IAM instance profile for hosts.")

    @property
    def inputs(self) -> dict[str, str | Path]:
        """Those that the user gave, by the option's name."""
        given = {option.name.replace("_", "-"): getattr(self, option.name) for option in fields(InputSettings)}
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True)
class PlanSettings(InputSettings, PackageSettings, ImageSettings):
    """What decides which checks run."""

    check: tuple[str, ...] = _option((), "GLOB", str, "Run only these checks.")
    skip_check: tuple[str, ...] = _option((), "GLOB", str, "Leave out these checks.")
    expect: tuple[str, ...] = _option((), "NAME", str,
        "Run this check, or this package's checks, even where AWS's images leave the package out.")
    retries: int = _option(0, "N", parsers.whole(0, 20), "Rerun a failed check up to N times; a pass is then flaky.")
    accelerator: tuple[str, ...] = _option((), "MODEL", read_model,
        "Run each cell on every one of these models, such as T4 or A100. With report --strict, require each.")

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
        if self.image or not runner.runs_wheels:
            return "image"
        return None


@dataclass(frozen=True)
class KeepSettings:
    """When a host is left up for debugging."""

    keep: str = _choice("never", "failed", "always", help="When to leave the host up for debugging.")
    keep_minutes: int = _option(30, "N", parsers.whole(1, 1440), "How long a kept host, or one with a shell, stays up.")

    @property
    def keep_seconds(self) -> int:
        return 0 if self.keep == "never" else 60 * self.keep_minutes


@dataclass(frozen=True)
class RunSettings(KeepSettings, InputSettings, PackageSettings):
    """How a plan is carried out, on any runner."""

    pytest_args: tuple[str, ...] | None = _option(None, "ARGUMENTS", parsers.words,
        "Give pytest these too, in one quoted string. Files or cases among them run in place of the check's own. "
        "The result is partial, and never reused.")
    baseline: Baseline | None = _option(None, "FILE", parsers.baseline,
        "Fail a check whose metrics are worse than this file's by more than their tolerance.")
    live: bool = _switch("Print the output of installs and of checks on hosts as it comes.")
    reuse: bool = _switch("Do not run a check that has passed on the very same things in --results.")
    fail_fast: bool = _switch("End the run, and its hosts, at the first failure. What did not run has no verdict.")
    results: Path = _option(Path("results"), "DIR", parsers.path, "Where results are written and read.")
    max_log: int = _option(256, "MIB", parsers.whole(1, 100_000), "A longer log keeps its head and its tail.")
    max_hosts: int | None = _option(None, "N", parsers.whole(1, 500),
        "How many hosts, or groups of hosts, work at once. On a cluster, how many nodes' worth of jobs are submitted "
        "at once. Default: 8, or 500 on a cluster.")


@dataclass(frozen=True)
class OutputSettings:
    """How a plan or a report is written."""

    format: str | None = _option(None, "NAME", str.lower, "How to print a plan or a report.")
    output: Path | None = _option(None, "FILE", parsers.path, "Write the plan or the report to this file.")
    strict: bool = _switch("Make report the release gate: it fails unless every check that applies has passed. "
        "Make supported fail if the project's declared range takes in a release that does not work.")
    latest: bool = _switch("Make report judge only each cell's newest image or wheels. Older builds are history.")
    history: bool = _switch("Make ci's workflow run every night, and keep the results of earlier nights.")
    publish: bool = _switch("Make ci's workflow keep history too, and publish the report on GitHub Pages.")
    job_per: str = _choice("cell", "host", help="Whether ci emits a job for each cell, or for each shared host.")


@dataclass(frozen=True)
class CleanupSettings:
    """What `cleanup` may end."""

    run_id: str | None = _option(None, "ID", parsers.matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "nightly-17"),
        "Names this run's results and tags its resources. By default, the time and a random suffix.")
    dry_run: bool = _switch("Make cleanup show what it would end, and end nothing.")
    any_owner: bool = _switch("Make cleanup also end what other IAM users and roles left behind.")


@dataclass(frozen=True)
class AwsSettings(InputSettings, ImageSettings):
    """What EC2 and SageMaker share."""

    instance_type: str | None = _option(None, "TYPE", str.lower, "Use this type, not the cheapest that fits.")
    max_cost: float = _option(50.0, "USD", parsers.dollars, "The most that one nox command may spend.")
    boot_timeout: int = _option(600, "SECONDS", parsers.whole(1, 7200), "How long a host may take to let us in.")
    volume_size: int | None = _option(None, "GIB", parsers.whole(1, 16384),
        "The root volume. By default 150, or 512 for Neuron and 1000 for Habana.")
    tag: tuple[tuple[str, str], ...] = _option((), "KEY=VALUE", parsers.tag, "Tags for every resource.", commas=False)


@dataclass(frozen=True)
class Ec2Settings(KeepSettings, AwsSettings):
    """How instances are launched and reached."""

    spot: bool = _switch("Try spot instances before on-demand ones.")
    ami: str | None = _option(None, "ID", parsers.resource("ami"), "Boot this AMI, not AWS's latest.")
    subnet: tuple[str, ...] = _option((), "ID", parsers.resource("subnet"), "Subnets, in place of the default VPC's.")
    security_group: tuple[str, ...] = _option((), "ID", parsers.resource("sg"),
        "Your own groups. None is created then.")
    ssh_cidr: str | None = _option(None, "CIDR", parsers.cidr, "Who may reach SSH. By default, this machine alone.")
    kms_key: str | None = _option(None, "ID", str, "Encrypt root volumes with this key.")
    key_name: str | None = _option(None, "NAME", str, "Your own EC2 key pair. Needs --ssh-key.")
    ssh_key: Path | None = _option(None, "FILE", parsers.existing_path, "Log in with this private key.")
    ssh_user: str | None = _option(None, "NAME", parsers.matching(r"\w[\w.-]*", "ubuntu"),
        "The login name. By default ubuntu on an Ubuntu AMI, else ec2-user.")
    ssh_proxy: str | None = _option(None, "COMMAND", str,
        "Reach hosts through this command. %h is the address, %p the port, %r the user, %i the instance id.")


@dataclass(frozen=True)
class SageMakerSettings(AwsSettings):
    """How SageMaker's jobs run."""

    role: str = _option("SageMakerRole", "NAME_OR_ARN",
        parsers.matching(r"(arn:aws[a-z-]*:iam::\d{12}:role/([\w+=,.@-]+/)*)?[\w+=,.@-]{1,64}", "SageMakerRole"),
        "The IAM role that SageMaker's jobs and endpoints run as.")


@dataclass(frozen=True)
class SshSettings:
    """The user's own servers."""

    host: tuple[str, ...] = _option((), "[USER@]HOST[:PORT]", parsers.server,
        "Servers for --on ssh, or the login node for --on slurm.")
    ssh_config: Path | None = _option(None, "FILE", parsers.existing_path, "Read this in place of ~/.ssh/config.")


@dataclass(frozen=True)
class ClusterSettings:
    """What Kubernetes and Slurm share."""

    queue_timeout: int = _option(240, "MINUTES", parsers.whole(1, 10080),
        "How long a job may wait in a cluster's queue.")
    extra_memory: int = _option(1, "GIB", parsers.whole(0, 4096),
        "What a job on a cluster asks for on top of its check's memory_gib.")


@dataclass(frozen=True)
class KubernetesSettings(ClusterSettings):
    """Where on Kubernetes pods run, and as whom."""

    kube_context: str | None = _option(None, "NAME", str, "Use this context of kubectl's, not its current one.")
    namespace: str | None = _option(None, "NAME", parsers.kubernetes_name, "By default, the context's.")
    node_selector: tuple[tuple[str, str], ...] = _option((), "KEY=VALUE", parsers.label,
        "Run only on nodes with this label.")
    toleration: tuple[Toleration, ...] = _option((), "KEY[=VALUE][:EFFECT]", parsers.toleration,
        "Also run on nodes with this taint.")
    service_account: str | None = _option(None, "NAME", parsers.kubernetes_name, "Run pods as this service account.")
    pull_secret: tuple[str, ...] = _option((), "NAME", parsers.kubernetes_name, "Pull images with this Secret.")
    queue_label: tuple[tuple[str, str], ...] = _option((), "[KEY=]VALUE", parsers.queue_label,
        "Label each Job and pod with this. Without a key, it is the name of a Kueue queue.")


@dataclass(frozen=True)
class SlurmSettings(ClusterSettings, SshSettings):
    """What sbatch is told."""

    partition: str | None = _option(None, "NAME", parsers.matching(r"[\w.+,-]+", "gpu"),
        "The Slurm partition, or several with commas. By default, the cluster's.")
    account: str | None = _option(None, "NAME", parsers.matching(r"[\w.+@:/-]+", "my-project"),
        "The Slurm account to charge.")
    gpu_type: tuple[tuple[str, str], ...] = _option((), "[MODEL:]TYPE", parsers.gpu_type,
        "What Slurm calls the GPUs to use: for every GPU job, or for those on that model.")
    sbatch_args: tuple[str, ...] | None = _option(None, "ARGUMENTS", parsers.sbatch_arguments,
        "Give sbatch these too, in one quoted string.")
    shared_folder: str | None = _option(None, "DIR", parsers.matching(r"/[^:,\n]*", "/scratch/me"),
        "A folder that Slurm's nodes share with the login node, for images and files. By default, ~/.cache there.")


@dataclass(frozen=True)
class ShellSettings:
    """What `shell` runs."""

    command: str | None = _option(None, "LINE", str, "Make shell run this line, and end with its exit code.")


@dataclass(frozen=True)
class SearchSettings:
    """What `bisect` and `supported` search."""

    good: str | None = _option(None, "WHEN", str,
        "Where bisect's check passed: a date, a run id, an image's tag, or a version of --package.")
    bad: str | None = _option(None, "WHEN", str, "Where it fails, given in the same way.")
    package: str | None = _option(None, "NAME", parsers.package,
        "The package whose releases bisect or supported searches. A range narrows that: 'torch>=2'.")
    confirm: int = _option(4, "N", parsers.whole(1, 100),
        "How many more times bisect and supported run each side of an answer, to catch a flaky check.")


@dataclass(frozen=True)
class _RunnerChoice:
    on: str = _choice("auto", *RUNNERS, help="Where cells run.")
# fmt: on


@dataclass(frozen=True)
class Settings(
    # A dataclass takes its fields from the last base first, and the help lists them in that order.
    SearchSettings,
    ShellSettings,
    SlurmSettings,
    KubernetesSettings,
    SageMakerSettings,
    Ec2Settings,
    CleanupSettings,
    OutputSettings,
    RunSettings,
    PlanSettings,
    _RunnerChoice,
):
    """Every option. Only the command line and a runner hold them all: other code takes the group that it needs."""

    failed: bool = _switch("Make run repeat only what failed, or had no verdict, in --results.")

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
        refusal = self.on in RUNNERS and RUNNERS[self.on].capabilities.refuses_with_packages
        if self.python and refusal:
            return f"--on {self.on} runs container images alone, and no wheels. Drop --python, or use --on ec2."
        if self.has_with_packages and refusal:
            return refusal
        if self.fail_fast and self.keep != "never":
            return "--fail-fast ends the hosts that --keep would leave up. Give one of them."
        if self.on == "ssh" and not self.host:
            return "--on ssh needs a server: add --host [USER@]HOST[:PORT]."
        if self.on == "slurm" and len(self.host) > 1:
            return "--on slurm takes one --host, the login node."
        if self.on == "kubernetes" and self.python:
            return "--on kubernetes runs container images alone, and no wheels. Drop --python, or give an --image."
        if self.is_on_cluster and self.keep != "never":
            return "A job on a cluster ends with its check, so there is nothing to --keep. Use the shell session."
        if self.key_name and not self.ssh_key:
            return "--key-name needs --ssh-key, the file with that key pair's private half."
        if len(self.tag) > 44:
            return "AWS allows 50 tags, of which dlmatrix takes 6. Give at most 44 with --tag."
        return None
