import pytest

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.errors import UsageError

SPECS = CATALOG.specs()


@pytest.mark.parametrize(
    ("cell", "uri"),
    [
        ("pytorch-2.0-gpu-nccl", "pytorch-training:2.0.1-gpu-py310-cu118-ubuntu20.04-ec2"),
        ("pytorch-2.0-gpu-horovod", "pytorch-training:2.0.0-gpu-py310-cu118-ubuntu20.04-ec2"),
        ("pytorch-2.7-gpu-single", "pytorch-training:2.7.1-gpu-py312-cu128-ubuntu22.04-ec2"),
        ("pytorch-1.13-neuronx-xla", "pytorch-training-neuronx:1.13.1-neuronx-py310-sdk2.20.2-ubuntu20.04"),
        ("pytorch_trcomp-1.13-gpu-single", "pytorch-trcomp-training:1.13.1-gpu-py39-cu117-ubuntu20.04-sagemaker"),
        ("tensorflow-1.15-gpu-single", "tensorflow-training:1.15.5-gpu-py37-cu100-ubuntu18.04"),
        ("tensorflow-2.7-cpu-single", "tensorflow-training:2.7.0-cpu-py38-ubuntu20.04-ec2"),
        ("tensorflow-2.4-cpu-single", "tensorflow-training:2.4.3-cpu-py37-ubuntu18.04"),
        ("tensorflow-2.6-cpu-single", "tensorflow-training:2.6.3-cpu-py38-ubuntu20.04"),
        ("tensorflow-2.7-gpu-single", "tensorflow-training:2.7.4-gpu-py38-cu112-ubuntu20.04-ec2"),
        ("tensorflow-2.9-cpu-single", "tensorflow-training:2.9.3-cpu-py39-ubuntu20.04-ec2"),
        ("tensorflow-2.10-gpu-single", "tensorflow-training:2.10.1-gpu-py39-cu112-ubuntu20.04-ec2"),
        ("tensorflow-2.11-cpu-single", "tensorflow-training:2.11.1-cpu-py39-ubuntu20.04-ec2"),
        ("tensorflow-2.8-hpu-single", "tensorflow-training-habana:2.8.0-hpu-py38-synapseai1.4.1-ubuntu20.04"),
        ("chainer-5.0-cpu-single", "sagemaker-chainer:5.0.0-cpu-py3"),
    ],
)
def test_the_preferred_image(cell, uri):
    assert SPECS[cell].image.uri == uri


@pytest.mark.parametrize(
    ("cell", "region", "host"),
    [
        ("pytorch-2.0-cpu-gloo", "eu-west-1", "763104351884.dkr.ecr.eu-west-1.amazonaws.com"),
        ("pytorch-2.0-cpu-gloo", "af-south-1", "626614931356.dkr.ecr.af-south-1.amazonaws.com"),
        ("pytorch-2.0-cpu-gloo", "cn-north-1", "727897471807.dkr.ecr.cn-north-1.amazonaws.com.cn"),
        ("chainer-5.0-cpu-single", "ap-east-1", "057415533634.dkr.ecr.ap-east-1.amazonaws.com"),
    ],
)
def test_the_registry_of_each_region(cell, region, host):
    assert SPECS[cell].image.uri_in(region).startswith(f"{host}/")


def test_a_region_without_the_images_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean us-west-2"):
        SPECS["pytorch-2.0-cpu-gloo"].image.uri_in("us-wets-2")


def test_a_cell_exists_only_where_a_check_applies():
    assert not [name for name in SPECS if name.endswith(("cpu-nccl", "gpu-hccl", "hpu-gloo"))]
    assert "pytorch-2.4-gpu-horovod" not in SPECS
    assert "pytorch-2.4-gpu-horovod" in CATALOG.specs(expected=["horovod"])
