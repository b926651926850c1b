"""What a job needs, what a machine has, and whether the two fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.axis import version_order
from dlmatrix.matrix.model.processor import MODELS, PROCESSORS, processor_of
from dlmatrix.matrix.model.validation import version_range
from dlmatrix.matrix.tsv import read_table

PRICES_AS_OF = "us-east-1 on-demand prices of 2026-07-20"
_SYSTEM_MEMORY_GIB = 1


@dataclass(frozen=True)
class Needs:
    """What a job takes of one machine."""

    processor: str
    ranks: int
    memory_gib: float
    arch: str = "x86_64"
    cuda: str | None = None
    accelerator: str | None = None
    nodes: int = 1  # the ranks are divided among these
    architectures: tuple[str, ...] = ()  # that the build has code for, where that is known

    @property
    def chips(self) -> int:
        """How many accelerators it takes. Two nodes never share one."""
        processor = PROCESSORS[self.processor]
        if not processor.is_accelerator:
            return 0
        return self.nodes * math.ceil(self.ranks / self.nodes / processor.ranks_per_chip)

    def times(self, copies: int) -> Needs:
        """What that many of these need on one machine."""
        return replace(self, ranks=copies * self.ranks, memory_gib=copies * self.memory_gib, nodes=copies * self.nodes)


@dataclass(frozen=True)
class Hardware:
    """What one machine has."""

    cores: int
    memory_gib: float
    arch: str
    processor: str = "cpu"
    accelerator: str | None = None  # the model, where we know it
    chips: int = 0
    mig: str | None = None  # the profile, if its one chip is a slice of a GPU

    def __str__(self) -> str:
        if self.mig:
            return f"a {self.mig} MIG slice of {self.accelerator}"
        if self.chips:
            return f"{self.chips} x {self.accelerator or PROCESSORS[self.processor].noun}"
        return f"{self.cores} cores, {self.arch}"

    @property
    def is_before_ampere(self) -> bool:
        return self.accelerator in ("M60", "V100", "T4", "T4g")

    def cannot_run(self, needs: Needs) -> str | None:
        """Why a job cannot run here at all. With too few cores it only runs slowly."""
        if not needs.chips:
            return None
        noun = PROCESSORS[needs.processor].noun
        if self.processor != needs.processor:
            return f"has no {noun}"
        if needs.accelerator and self.accelerator not in (None, needs.accelerator):
            return f"has {self.accelerator}, not {needs.accelerator}"
        if self.mig and needs.chips > 1:
            return f"has only MIG slices, and {needs.chips} whole GPUs are needed"
        if self.chips < needs.chips:
            return f"has {self.chips} of the {needs.chips} {noun}s needed"
        return None


@dataclass(frozen=True)
class InstanceType:
    """A kind of machine that can be rented."""

    name: str
    usd_per_hour: float
    hardware: Hardware
    retired_for: str | None = None
    efa: int = 0  # how many Elastic Fabric Adapters it takes, one on each network card
    first_efa_card: int = 0  # the cards before it take none

    def rejection_reason(self, needs: Needs) -> str | None:
        """Why we would not rent this type for that job."""
        if self.retired_for:
            return f"is retired; its successor is {self.retired_for}"
        if needs.arch != self.hardware.arch:
            return f"is {self.hardware.arch} and the image is {needs.arch}"
        if reason := self.hardware.cannot_run(needs):
            return reason
        model = self.hardware.accelerator or ""
        if needs.chips and lacks_code_for(model, needs.architectures):
            return f"has {model}, for which the build has no code"
        # Whoever names a model wants its verdict, and an older CUDA's binaries may well run on it.
        if needs.chips and not needs.accelerator and (doubt := cuda_doubt(model, needs.cuda)):
            return f"has {doubt}"
        if self.hardware.memory_gib < (memory := needs.memory_gib + _SYSTEM_MEMORY_GIB):
            return f"has {self.hardware.memory_gib:g} of the {memory:g} GiB of memory needed"
        if self.hardware.cores < needs.ranks:
            return f"has {self.hardware.cores} cores for {needs.ranks} ranks"
        return None


def lacks_code_for(model: str, architectures: Sequence[str]) -> bool:
    """Whether a build with these architectures is known not to run on this model of GPU."""
    if not (architectures and model in MODELS and MODELS[model].capability):
        return False
    wanted = version_order(MODELS[model].capability)
    for architecture in architectures:
        built = version_order(architecture)
        if "a" in architecture:  # for that very GPU alone
            runs = built == wanted
        else:
            # Machine code runs on later GPUs of its own generation, and PTX on any later one.
            runs = built <= wanted and (built[0] == wanted[0] or architecture.endswith("+PTX"))
        if runs:
            return False
    return True


def cuda_doubt(model: str, cuda: str | None) -> str | None:
    """Why a build for this CUDA may not run on the model."""
    known = MODELS[model].cuda if model in MODELS else ""
    if cuda and cuda not in version_range(known):
        return f"{model}, which runs CUDA {known} and not {cuda}"
    return None


@cache
def bundled_types() -> tuple[InstanceType, ...]:
    return tuple(
        InstanceType(
            row["name"],
            float(row["usd_per_hour"]),
            Hardware(
                int(row["cores"]),
                float(row["memory_gib"]),
                row["arch"],
                processor_of(row["accelerator"]) or "cpu",
                row["accelerator"] or None,
                int(row["count"]),
            ),
            row["retired_for"] or None,
            int(row["efa"]),
            int(row["first_efa_card"]),
        )
        for row in read_table(Path(__file__).with_name("instances.tsv"))
    )


def named_type(name: str, types: Sequence[InstanceType]) -> InstanceType:
    """The type that --instance-type names."""
    by_name = {kind.name: kind for kind in types}
    if name not in by_name:
        raise UsageError(
            f"--instance-type {name} is not a type that dlmatrix knows.{did_you_mean(name, by_name)} "
            "With AWS credentials, any type that the region offers is accepted."
        )
    if successor := by_name[name].retired_for:
        raise UsageError(f"AWS has retired {name}. Its successor is {successor}: use --instance-type {successor}.")
    return by_name[name]
