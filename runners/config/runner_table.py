"""The one table of runners, with what each can do. Reading it loads none of them, as boto3 and fabric are slow."""

from __future__ import annotations

from typing import NamedTuple

from dlmatrix.matrix.model.launcher import LAUNCHERS, Capabilities


class RunnerKind(NamedTuple):
    """One value of --on."""

    place: str  # as in "Running on this machine"
    implementation: str  # a subclass of Runner, as module:name
    capabilities: Capabilities
    costs_money: bool = False
    is_cluster: bool = False


_ONLY_ON_SAGEMAKER = {"train-group": "needs --on sagemaker", "endpoint": "needs --on sagemaker"}
_ONLY_ON_A_HOST = {
    name: "runs on a host, not as a SageMaker job: use --on ec2"
    for name, launcher in LAUNCHERS.items()
    if not launcher.flavour
}
_NOT_ON_A_CLUSTER = {
    **dict.fromkeys(
        ["train", "serve"], "needs a container engine to stand in for SageMaker: use --on local, ssh or ec2"
    ),
    **_ONLY_ON_SAGEMAKER,
}

RUNNERS = {
    "local": RunnerKind(
        "this machine",
        "dlmatrix.runners.local:LocalRunner",
        Capabilities(_ONLY_ON_SAGEMAKER, prefers_wheels=True, quickest_first=True),
    ),
    "ec2": RunnerKind(
        "EC2", "dlmatrix.runners.ec2.runner:Ec2Runner", Capabilities(_ONLY_ON_SAGEMAKER), costs_money=True
    ),
    "ssh": RunnerKind("your servers", "dlmatrix.runners.ssh:SshRunner", Capabilities(_ONLY_ON_SAGEMAKER)),
    "sagemaker": RunnerKind(
        "SageMaker",
        "dlmatrix.runners.sagemaker.runner:SageMakerRunner",
        Capabilities(
            {**_ONLY_ON_A_HOST, "serve": "runs the image's `serve` on a host: use --on ec2"},
            flavour="sagemaker",
            emulates_script_mode=False,
            looks_inside=False,
            runs_wheels=False,
            refuses_with_packages="SageMaker runs the image as it is. Drop --with, or use --on ec2.",
        ),
        costs_money=True,
    ),
    "kubernetes": RunnerKind(
        "Kubernetes",
        "dlmatrix.runners.kubernetes.runner:KubernetesRunner",
        Capabilities(_NOT_ON_A_CLUSTER, runs_wheels=False),
        is_cluster=True,
    ),
    "slurm": RunnerKind(
        "Slurm", "dlmatrix.runners.slurm.runner:SlurmRunner", Capabilities(_NOT_ON_A_CLUSTER), is_cluster=True
    ),
}
