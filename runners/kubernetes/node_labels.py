"""Finding the nodes with one model of accelerator, by the labels that clusters commonly have.

Listing nodes takes a right over the whole cluster, so the labels are not looked up. The model is confirmed on the node.
"""

from __future__ import annotations

from collections.abc import Iterable

from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.runners.kubernetes.kubectl import Object

# NVIDIA's GPU Feature Discovery gives the name that nvidia-smi prints, with hyphens for spaces.
_PRODUCTS = {
    "M60": ["Tesla-M60"],
    "V100": ["Tesla-V100-SXM2-16GB", "Tesla-V100-SXM2-32GB", "Tesla-V100-PCIE-16GB", "Tesla-V100-PCIE-32GB"],
    "T4": ["Tesla-T4"],
    "T4g": ["NVIDIA-T4G"],
    "A100": ["NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-PCIE-40GB", "NVIDIA-A100-80GB-PCIe"],
    "H100": ["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"],
    "H200": ["NVIDIA-H200", "NVIDIA-H200-NVL"],
    "B300": ["NVIDIA-B300-SXM6-AC"],
    "RTXPRO6000": ["NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"],
}
_ON_GKE = {
    "V100": ["nvidia-tesla-v100"],
    "T4": ["nvidia-tesla-t4"],
    "A100": ["nvidia-tesla-a100", "nvidia-a100-80gb"],
    "L4": ["nvidia-l4"],
    "H100": ["nvidia-h100-80gb", "nvidia-h100-mega-80gb"],
    "H200": ["nvidia-h200-141gb"],
    "B200": ["nvidia-b200"],
}
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def terms_for_model(model: str) -> list[Object]:
    """Node selector terms, any one of which marks a node that has the model."""
    as_label = model.replace(" ", "-") if " " in model else f"NVIDIA-{model}"
    products = _PRODUCTS.get(model, [as_label])
    values = {
        "nvidia.com/gpu.product": [*products, *(f"{product}-SHARED" for product in products)],
        "cloud.google.com/gke-accelerator": _ON_GKE.get(model, []),
        _INSTANCE_TYPE: [kind.name for kind in bundled_types() if kind.hardware.accelerator == model],
    }
    return [
        {"matchExpressions": [{"key": key, "operator": "In", "values": names}]}
        for key, names in values.items()
        if names
    ]


def names_accelerators(keys: Iterable[str]) -> bool:
    """Whether one of the user's own selectors chooses the accelerator, so that ours could only be in its way."""
    return any(key == _INSTANCE_TYPE or "gpu" in key.lower() or "accelerator" in key.lower() for key in keys)
