import pytest

from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.pod_template import PodTemplate
from dlmatrix.runners.kubernetes.node_fit import why_no_node_fits
from tests.runners.cluster.schedulers import described
from tests.runners.kubernetes.test_manifests import TWO_GPUS, pod_of

DEDICATED = {"key": "team", "value": "ml", "effect": "NoSchedule"}


def node(product="NVIDIA-A100-SXM4-40GB", taints=(), **amounts):
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "nvidia.com/gpu.product": product}
    allocatable = {"cpu": "7910m", "memory": "31787372Ki", "ephemeral-storage": "18242267924", "nvidia.com/gpu": "2"}
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}, *taints]
    return {
        "metadata": {"labels": labels},
        "spec": {"taints": taints},
        "status": {"allocatable": allocatable | amounts},
    }


@pytest.mark.parametrize(
    ("nodes", "options", "lack"),
    [
        ([node("Tesla-T4"), node()], {}, None),
        ([node(taints=[DEDICATED])], {"toleration": (parsers.toleration("team=ml"),)}, None),
        ([node(taints=[DEDICATED | {"effect": "PreferNoSchedule"}])], {}, None),
        ([], {}, "has no node"),
        ([node()], {"node_selector": (("pool", "large"),)}, "label pool=large"),
        ([node("Tesla-T4")], {}, "--accelerator"),
        ([node(**{"nvidia.com/gpu": "0"})], {}, "device plugin"),
        ([node(memory="16G"), node(**{"nvidia.com/gpu": "1"})], {}, "15360Mi of memory, and no node"),
        ([node()], {"pod_template": PodTemplate(container={"resources": {"limits": {"rdma/hca": 1}}})}, "any rdma"),
        ([node(cpu="1930m")], {}, "more than 1930m"),
        ([node(taints=[DEDICATED])], {"toleration": (parsers.toleration("team=web"),)}, "team=ml:NoSchedule"),
    ],
)
def test_whether_a_node_fits(nodes, options, lack):
    said = why_no_node_fits(pod_of(described(request=TWO_GPUS), **options), nodes)
    assert lack in said if lack else said is None
