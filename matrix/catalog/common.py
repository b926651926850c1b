"""What the frameworks' declarations have in common."""

from collections.abc import Sequence
from typing import Any

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, CREDENTIALS_SCRIPT, Check, KnownIssue, Skip

# A check takes seconds. These leave room for a first import from a cold disk, and still end a hang soon.
PLAIN_SECONDS = 180
COMPILING_SECONDS = 600
# SageMaker's toolkit installs our scripts and waits for the other hosts before any of them runs.
SAGEMAKER_SECONDS = 600

CPU_AND_GPU = ("cpu", "gpu")


def builtin_check(
    framework: str, name: str, script: str, description: str, *, processors: Sequence[str] = CPU_AND_GPU, **fields: Any
) -> Check:
    """A check whose script is in its framework's folder, unless `script` names another."""
    fields.setdefault("timeout", PLAIN_SECONDS)
    # The record of runs holds this true: see tools/runs.tsv.
    fields.setdefault("untried_on", [processor for processor in processors if processor != "cpu"])
    # On a busy machine, OpenMP's threads spin while they wait for one another, and a small model crawls.
    fields["env"] = {"OMP_WAIT_POLICY": "PASSIVE", **fields.get("env", {})}
    if "/" not in script:
        script = f"{framework}/{script}"
    path = BUILT_IN_SCRIPTS / script
    return Check(name, path, framework=framework, description=description, processors=processors, **fields).vetted()


def fault_of_aws(signature: str, reason: str, **where: Any) -> list[KnownIssue]:
    """A known issue of AWS's image and of the wheels that stand in for it. Nobody else's stack is excused."""
    return [
        KnownIssue(signature, reason, from_aws=True, **where),
        KnownIssue(signature, reason, stand_in=True, **where),
    ]


def health(framework: str, processors: Sequence[str], **fields: Any) -> Check:
    """The check that runs first, as whatever it finds would explain the others' failures."""
    return builtin_check(
        framework,
        "health",
        "any_framework/health.py",
        "Python's compiled standard modules import. [Every installed package](health.md) imports, and its compiled "
        "files find their libraries. The framework's numerical libraries load, and give known values.",
        processors=processors,
        timeout=600,  # an image may have a thousand packages, and no bytecode
        first=True,
        **fields,
    )


def entrypoint(framework: str, processors: Sequence[str], *skips: Skip) -> Check:
    """The check that `docker run` works, which the others do not need: they get round an entrypoint that is broken."""
    return builtin_check(
        framework,
        "entrypoint",
        "harness/entrypoint_verdict.sh",
        "A command runs through the image's own entrypoint, or that is plainly a server's or a program's. Its default "
        "command can be started.",
        processors=processors,
        unless=[Skip("wheels have no entrypoint", runtime="wheels"), *skips],
        memory_gib=0,
        untried_on=(),  # it uses no device
    )


def credentials(framework: str, processors: Sequence[str] = CPU_AND_GPU) -> Check:
    """The check that the image gives away no key, token or password."""
    return builtin_check(
        framework,
        "credentials",
        CREDENTIALS_SCRIPT,
        "No [credential](credentials.md) is in any layer of the image, or in its variables, labels or build history.",
        processors=processors,
        unless=Skip("wheels have no layers", runtime="wheels"),
        timeout=1800,  # an image for GPUs can have 30 GB, which Docker copies on the disk before it prints them
        memory_gib=0.5,
        untried_on=(),  # it uses no device
    )


def opencv(framework: str) -> Check:
    """The check of OpenCV by itself, for a framework that has no check of the two together."""
    return builtin_check(
        framework,
        "opencv",
        "packages/opencv.py",
        "PNG, JPEG and video files read back as written. Converting, resizing and warping give known pixels.",
        package="opencv",
        memory_gib=1,
        untried_on=(),  # it uses no device
    )


def telemetry(framework: str, module: str, *, first_with_imdsv2: str) -> Check:
    """The check of AWS's usage reports, which only a host with a role can pass."""
    return builtin_check(
        framework,
        "telemetry",
        "any_framework/telemetry.py",
        "With `TEST_MODE=1`, importing the framework, from bash where the hook is in bashrc, writes "
        "`test_request.txt` and `test_tag_request.txt` within 30 s. `OPT_OUT_TRACKING=true`, in any letter case, "
        "suppresses both. The import is at most 20% + 0.5 s slower for it.",
        args=[module],
        needs_input="instance-profile",
        unless=[
            Skip("only AWS's images have telemetry", from_aws=False, optional="telemetry"),
            Skip("wheels have no telemetry", runtime="wheels", optional="telemetry"),
            Skip(
                "this image's hook knows only IMDSv1, which dlmatrix's instances refuse",
                versions=f"<{first_with_imdsv2}",
                optional="telemetry",
            ),
        ],
        alone=True,  # it times imports
        retries=3,
        untried_on=CPU_AND_GPU,
    )


def habana_suite(framework: str) -> Check:
    """The check that runs Habana's own tests."""
    return builtin_check(
        framework,
        "habana-suite",
        "any_framework/habana_suite.py",
        "The framework computes on a Gaudi, and Habana's own suite passes. Half an hour without output counts as a "
        "hang.",
        processors=["hpu"],
        needs_input="habana-suite",
        args=["--silence", "1800"],
        alone=True,
        timeout=3 * 3600,
    )
