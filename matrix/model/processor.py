"""The one table of processors: how each is detected, handed to a job, and rented."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_CORES_PER_NEURON_CHIP = 2
_NVIDIAS = ("NVIDIA ", "Tesla ", "Quadro ", "GeForce ")
# The GPU image also serves CPU cells: it is the one that AWS publishes with Docker installed.
_DEEP_LEARNING_AMI = "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id"


class Chips(NamedTuple):
    """The accelerators that a host has."""

    model: str | None
    numbers: list[str]  # as their driver counts them, or else their UUIDs
    mig: str | None = None  # the profile, such as 1g.5gb, if all that there is to use is a slice of a GPU


class _Gpu(NamedTuple):
    """A whole GPU, or one MIG slice of it."""

    number: str
    product: str
    uuids: tuple[str, ...]  # the GPU's, and then any slice's
    mig: str | None = None


class Model(NamedTuple):
    """What decides whether a build runs on one model of accelerator."""

    capability: str = ""  # a GPU's compute capability
    cuda: str = ""  # the CUDA versions that know it


class Processor(NamedTuple):
    """All that differs from one kind of processor to another."""

    noun: str
    # From the output of `inventory.sh`. A processor without it is the CPU, which every host has.
    detect: Callable[[str], Chips | None] | None = None
    models: Mapping[str, Model] = {}  # the oldest first
    ranks_per_chip: int = 1
    own_backend: str | None = None  # runs on no other processor
    shares_host: bool = True  # whether two jobs can each have their own chips
    # How a job gets its chips: in a container, given the engine's name, and outside one.
    container_flags: Callable[[str, Sequence[str]], list[str]] = lambda engine, chips: []
    device_variables: Callable[[Sequence[str]], dict[str, str]] = lambda chips: {}
    variables: Mapping[str, str] = {}  # for every job, in a container or not
    kubernetes_resource: str = ""  # what its device plugin calls one chip
    # How its images are recognised.
    tag_words: str = ""  # a pattern
    package_word: str | None = None  # in the name of a package that only they hold
    # How it is rented.
    ami_parameter: str | None = None
    volume_gib: int = 150
    usual_pull_seconds: int = 240

    @property
    def is_accelerator(self) -> bool:
        return self.detect is not None


def processor_of(model: str) -> str | None:
    """The kind of processor that a model such as T4 is, if we know the model or its maker."""
    if model.startswith(_NVIDIAS):
        return "gpu"
    return next((name for name, processor in PROCESSORS.items() if model in processor.models), None)


def model_in(product: str) -> str:
    """The model in a product's name: T4 for "Tesla T4", and the whole name for an unknown model."""
    if workstation := re.search(r"RTX PRO (?:Server )?(4500|6000)\b", product):
        return f"RTXPRO{workstation[1]}"
    return next((word for word in product.replace("-", " ").split() if word in MODELS), product)


def model_named(text: str) -> str | None:
    """The model that a user means: one of ours in any letter case, or a product's name as nvidia-smi gives it."""
    squeezed = text.replace(" ", "").lower()
    model = next((name for name in MODELS if name.lower() == squeezed), model_in(text))
    return model if processor_of(model) else None


def _listed_gpus(inventory: str) -> list[_Gpu]:
    """What `nvidia-smi -L` lists. A GPU that is cut into slices cannot be used whole, so those take its place."""
    gpus = []
    for number, product, uuid, below in re.findall(r"(?m)^GPU (\d+): (.+) \(UUID: (.+)\)$((?:\n +MIG .*)*)", inventory):
        slices = re.findall(r"MIG (\S+) .*\(UUID: (.+)\)", below)
        gpus += [_Gpu(number, product, (uuid, own), profile) for profile, own in slices]
        if not slices:
            gpus.append(_Gpu(number, product, (uuid,)))
    return gpus


def _detect_gpus(inventory: str) -> Chips | None:
    gpus = _listed_gpus(inventory)
    has_slices = any(gpu.mig for gpu in gpus)
    if visible := re.search(r"^visible (.+)$", inventory, re.MULTILINE):
        # A scheduler has given us these GPUs alone.
        allowed = [name.strip() for name in visible[1].split(",")]
        starts = tuple(name for name in allowed if name.startswith(("GPU-", "MIG-")))
        gpus = [gpu for gpu in gpus if gpu.number in allowed or any(uuid.startswith(starts) for uuid in gpu.uuids)]
    # One slice is all that a job can use: CUDA shows a process only one of a GPU's, and NCCL joins none.
    usable = [gpu for gpu in gpus if not gpu.mig] or gpus[:1]
    if not usable:
        return None
    # Beside slices, CUDA does not number GPUs as nvidia-smi does.
    names = [gpu.uuids[-1] if has_slices else gpu.number for gpu in usable]
    return Chips(model_in(usable[0].product), names, usable[0].mig)


def _gpu_flags(engine: str, gpus: Sequence[str]) -> list[str]:
    if not gpus:
        return []
    # NCCL places memory by NUMA node, with calls that the engine blocks without this capability.
    flags = ["--cap-add=sys_nice"]
    if engine == "podman":
        return [*flags, *(f"--device=nvidia.com/gpu={gpu}" for gpu in gpus)]
    return [*flags, "--gpus", f'"device={",".join(gpus)}"']


def _gpu_variables(gpus: Sequence[str]) -> dict[str, str]:
    # We number GPUs as nvidia-smi does, which CUDA does only when told to.
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(gpus)}


def _detect_neuron(inventory: str) -> Chips | None:
    numbers = re.findall(r"^/dev/neuron(\d+)$", inventory, re.MULTILINE)
    if not numbers:
        return None
    model = re.search(r"^neuron (Trainium|Inferentia2)", inventory, re.MULTILINE)
    return Chips(model[1] if model else None, numbers)


def _neuron_variables(chips: Sequence[str]) -> dict[str, str]:
    cores = [int(chip) * _CORES_PER_NEURON_CHIP + core for chip in chips for core in range(_CORES_PER_NEURON_CHIP)]
    return {"NEURON_RT_VISIBLE_CORES": ",".join(map(str, cores))}


def _detect_gaudi(inventory: str) -> Chips | None:
    numbers = re.findall(r"^/dev/(?:hl|accel/accel)(\d+)$", inventory, re.MULTILINE)
    # Other makers' accelerators are in /dev/accel too.
    if numbers and "habanalabs" in inventory:
        return Chips("Gaudi", sorted(set(numbers)))
    return None


def _gaudi_flags(engine: str, cards: Sequence[str]) -> list[str]:
    variables = ["--env=HABANA_VISIBLE_DEVICES=all", "--env=OMPI_MCA_btl_vader_single_copy_mechanism=none"]
    return ["--runtime=habana", "--cap-add=sys_nice", "--ipc=host", *variables]


# In the order of the grid's columns.
PROCESSORS = {
    "cpu": Processor(
        "CPU",
        variables={"CUDA_VISIBLE_DEVICES": ""},
        tag_words="cpu",
        ami_parameter=_DEEP_LEARNING_AMI,
        usual_pull_seconds=60,
    ),
    "gpu": Processor(
        "GPU",
        _detect_gpus,
        models={
            "M60": Model("5.2", "<13"),
            "V100": Model("7.0", ">=9.0,<13"),
            "T4": Model("7.5", ">=9.0"),
            "T4g": Model("7.5", ">=9.0"),
            "A100": Model("8.0", ">=11.0"),
            "A10G": Model("8.6", ">=11.0"),
            "L4": Model("8.9", ">=11.8"),
            "L40S": Model("8.9", ">=11.8"),
            "H100": Model("9.0", ">=11.8"),
            "H200": Model("9.0", ">=11.8"),
            "B200": Model("10.0", ">=12.8"),
            "B300": Model("10.3", ">=12.9"),
            "RTXPRO4500": Model("12.0", ">=12.8"),
            "RTXPRO6000": Model("12.0", ">=12.8"),
        },
        own_backend="nccl",
        container_flags=_gpu_flags,
        device_variables=_gpu_variables,
        kubernetes_resource="nvidia.com/gpu",
        tag_words=r"gpu|cu\d+|cuda[\d.]*",
        ami_parameter=_DEEP_LEARNING_AMI,
    ),
    "neuronx": Processor(
        "Neuron chip",
        _detect_neuron,
        models={"Trainium": Model(), "Inferentia2": Model()},
        ranks_per_chip=_CORES_PER_NEURON_CHIP,
        container_flags=lambda engine, chips: [f"--device=/dev/neuron{chip}" for chip in chips],
        device_variables=_neuron_variables,
        kubernetes_resource="aws.amazon.com/neuron",
        tag_words="neuronx?",
        package_word="neuronx",
        ami_parameter="/aws/service/neuron/dlami/base/amazon-linux-2023/latest/image_id",
        volume_gib=512,
    ),
    "hpu": Processor(
        "Gaudi",
        _detect_gaudi,
        models={"Gaudi": Model()},
        own_backend="hccl",
        shares_host=False,  # Habana's runtime shows every card to every container
        container_flags=_gaudi_flags,
        kubernetes_resource="habana.ai/gaudi",
        tag_words="hpu|habana",
        package_word="habana",
        volume_gib=1000,
    ),
}
MODELS = {name: model for processor in PROCESSORS.values() for name, model in processor.models.items()}
