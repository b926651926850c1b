"""An image's cells are those of each framework that it holds."""

import pytest

from dlmatrix import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.cli.match_image import by_contents_and_name
from dlmatrix.runners.prepare.name_check import mismatches
from dlmatrix.runners.prepare.probe import Contents, Interpreter

IMAGES = list(dict.fromkeys(spec.image for spec in CATALOG.specs().values()))
TORCH = {"torch": "2.13.0"}
JAX = {"jax": "0.10.2", "jaxlib": "0.10.2"}


def holding(packages, cuda=""):
    python = Interpreter("/bin/python", "3.11.9", packages, built_with={"torch": cuda}, toolkit=cuda or None)
    return Contents([python], [], frozenset(), None)


def stacks(uri, contents):
    found = by_contents_and_name(IMAGES, uri, contents)
    return {f"{image.family}-{image.series}-{image.processor}" for image in found}


@pytest.mark.parametrize("uri", ["pytorch:2.13-cpu", "jax:0.10-cpu", "train:7", "pytorch-lightning:2.0-cpu"])
def test_both_frameworks_are_found_whatever_the_name_says(uri):
    assert stacks(uri, holding(TORCH | JAX)) == {"pytorch-2.13-cpu", "jax-0.10-cpu"}


def test_a_false_name_keeps_the_cells_that_will_fail_for_it():
    assert stacks("pytorch:2.0-cpu", holding(TORCH | JAX)) == {"pytorch-2.0-cpu", "jax-0.10-cpu"}
    assert stacks("pytorch:2.13-cpu", holding({})) == {"pytorch-2.13-cpu"}


def test_jax_without_jaxlib_is_only_another_packages_dependency():
    assert stacks("train:7", holding({**TORCH, "jax": "0.10.2"})) == {"pytorch-2.13-cpu"}


def test_jax_is_for_gpus_only_with_its_plugin():
    with_plugin = {**TORCH, **JAX, "jax-cuda13-plugin": "0.10.2"}

    assert stacks("pytorch:2.13-gpu", holding(TORCH | JAX, "13.0")) == {"pytorch-2.13-gpu", "jax-0.10-cpu"}
    assert stacks("pytorch:2.13-gpu", holding(with_plugin, "13.0")) == {"pytorch-2.13-gpu", "jax-0.10-gpu"}


def test_a_name_for_one_framework_claims_only_the_python_of_another():
    contents = holding(TORCH | JAX)
    [torch] = (image for image in by_contents_and_name(IMAGES, "train:7", contents) if image.framework == "pytorch")

    def sentences(uri):
        return [mismatch.sentence for mismatch in mismatches(uri, torch, contents.seen_as(torch).versions, TORCH | JAX)]

    assert sentences("jax:0.10-gpu-cu130-py311") == []
    assert "Python 3.12" in sentences("jax:0.10-gpu-py312")[0]
    assert "built without CUDA" in sentences("train:gpu")[0]


def test_what_was_found_is_named_when_no_cell_fits():
    with pytest.raises(UsageError, match=r"holds pytorch 0\.4\.1 \(cpu\)"):
        stacks("train:7", holding({"torch": "0.4.1"}))
