"""Planning for SageMaker, where each check is a job of its own: its instance types, and how long it may run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import PULL_SECONDS, Lifetime
from dlmatrix.matrix.planning.hardware import InstanceType, bundled_types
from dlmatrix.matrix.planning.plan import Allocation, Job, Plan, PlanOptions, allocate, make_plan

# We have no table of SageMaker's own prices.
PRICE_RATIO = 1.4
STOP_SECONDS = 120  # what SageMaker gives a job between SIGTERM and the end
_USUAL_START_SECONDS = 300
# Quotas are by exact type, so the plan keeps to the families that most accounts use.
_USUAL_FAMILIES = ("c5", "g4dn", "g5", "p4d", "p5", "trn1")
_OTHER_FAMILIES = ("c4", "c6i", "c7i", "m6i", "g6", "g6e")
_NOT_FOR_TRAINING = ("c5.large", "c6i.large")


def ml_types(families: Sequence[str] = (*_USUAL_FAMILIES, *_OTHER_FAMILIES)) -> list[InstanceType]:
    """SageMaker's instance types in these families, derived from EC2's."""
    return [
        replace(ec2_type, name=f"ml.{ec2_type.name}", usd_per_hour=PRICE_RATIO * ec2_type.usd_per_hour)
        for ec2_type in bundled_types()
        if ec2_type.name.partition(".")[0] in families
        if ec2_type.name not in _NOT_FOR_TRAINING
    ]


def plan_jobs(specs: Sequence[CellSpec], request: PlanOptions, instance_type: str | None) -> Plan:
    types = [_named(instance_type)] if instance_type else ml_types(_USUAL_FAMILIES)
    cells = make_plan(specs, request, ()).cells
    alone = (allocate([job], types) for cell in cells for job in cell.jobs)
    plan = Plan(cells, tuple(replace(allocation, candidates=allocation.candidates[:1]) for allocation in alone))
    plan.require_instance_types()
    return plan


def _named(name: str) -> InstanceType:
    by_name = {ml_type.name: ml_type for ml_type in ml_types()}
    name = "ml." + name.removeprefix("ml.")
    if name not in by_name:
        hint = did_you_mean(name, by_name) or " Drop it to let the plan choose."
        raise UsageError(f"--instance-type {name} is not a SageMaker type that dlmatrix knows.{hint}")
    return by_name[name]


def most_training_seconds(job: Job) -> int:
    """When SageMaker stops the job, whatever has become of us. Its clock also runs during the pull."""
    return PULL_SECONDS + job.check.timeout


def endpoint_start_seconds(boot_seconds: int) -> int:
    """How long an endpoint may take to boot, pull the image and load the model."""
    return 2 * boot_seconds


def most_seconds(job: Job, boot_seconds: int) -> int:
    """What one attempt can be billed for. An endpoint that is late to start may take a boot more to delete."""
    seconds = most_training_seconds(job) + STOP_SECONDS
    if job.check.launcher == "endpoint":
        seconds += endpoint_start_seconds(boot_seconds) + boot_seconds
    return seconds


def lifetime(allocation: Allocation, boot_seconds: int) -> Lifetime:
    [job] = allocation.jobs
    starts = 2 if job.check.launcher == "endpoint" else 1
    return Lifetime(starts * _USUAL_START_SECONDS, job.most_runs * most_seconds(job, boot_seconds))
