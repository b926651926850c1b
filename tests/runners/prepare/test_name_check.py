"""What a tag plainly claims is held against the contents, and a doubtful claim is only a warning."""

import pytest

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.catalog.published import published
from dlmatrix.matrix.model.image import Image
from dlmatrix.runners.cli.match_image import by_name
from dlmatrix.runners.prepare.name_check import claims_about, mismatches
from dlmatrix.runners.prepare.probe import Contents, Interpreter


def found(uri, version="2.13.0+cpu", cuda="", toolkit=None):
    """Whether each mismatch is certain, and its sentence, for an image of torch on Python 3.11."""
    image = Image("pytorch", "2.13.0", "gpu" if cuda else "cpu")
    python = Interpreter("python", "3.11.2", {"torch": version}, built_with={"torch": cuda}, toolkit=toolkit)
    probed = Contents([python], [], frozenset(), None).seen_as(image)
    return [(one.is_certain, one.sentence) for one in mismatches(uri, image, probed.versions, probed.packages)]


@pytest.mark.parametrize(
    ("uri", "both"),
    [
        ("team/pytorch:2.13.1-cpu", "says 2.13.1, but it holds pytorch 2.13.0+cpu"),
        ("team/pytorch:2.1", "says 2.1, but it holds pytorch 2.13.0+cpu"),
        ("bitnami/pytorch:2.12.1", "says 2.12.1, but it holds pytorch 2.13.0+cpu"),
        ("team/acme-pytorch:2.12.1-cpu-py311", "says 2.12.1, but it holds pytorch 2.13.0+cpu"),
        ("team/app:7-torch2.12", "says 2.12, but it holds pytorch 2.13.0+cpu"),
        ("team/app:pt212", "says 2.12, but it holds pytorch 2.13.0+cpu"),
        ("team/app:pt2.12-cpu", "says 2.12, but it holds pytorch 2.13.0+cpu"),
        ("team/app:torch2131", "says 2.13.1, but it holds pytorch 2.13.0+cpu"),
        ("team/pytorch:v2.12.0", "says 2.12.0, but it holds pytorch 2.13.0+cpu"),
        ("team/pytorch:2.13.0-cpu-py312", "says Python 3.12, but it holds Python 3.11.2"),
        ("jupyter/pytorch-notebook:cuda12-latest", "it is for GPUs, but its pytorch was built without CUDA"),
    ],
)
def test_a_plain_untruth_is_certain_and_names_both_sides(uri, both):
    [(is_certain, sentence)] = found(uri)

    assert is_certain
    assert both in sentence


@pytest.mark.parametrize(
    "uri",
    [
        "nvidia/pytorch:24.05-py3",
        "lightning/pytorch_lightning:2.5.1",
        "team/pytorch-serving:v2.1.0",
        "team/vit-pytorch:2.1.0",
        "team/acme-pytorch-lightning:2.5.1-cpu",
    ],
)
def test_a_number_that_may_be_something_elses_is_doubtful(uri):
    assert [is_certain for is_certain, _ in found(uri)] == [False]


@pytest.mark.parametrize(
    "uri",
    [
        "team/pytorch:2.13",
        "team/pytorch:2.13.0-no-cuda",
        "team/pytorch-training:2.13.0-cpu-py311-ubuntu22.04",
        "lightning/pytorch_lightning:2.5.1-py3.11-torch2.13-cpu",
        "team/train:1.2.3",
        "team/app:pt213",
        "team/app:torch2130-cpu",
        "team/app:pt2",
        "localhost:5000/pytorch:latest",
    ],
)
def test_a_true_name_and_one_that_claims_nothing_pass(uri):
    assert found(uri) == []


def test_a_version_without_dots_may_end_in_a_patch():
    assert found("team/app:pt212", "2.1.2") == found("team/app:pt212", "2.12.1") == []


def test_a_name_may_mean_the_frameworks_cuda_or_the_images():
    def sentences(tag):
        return [sentence for _, sentence in found(f"pytorch:2.13.0-{tag}", "2.13.0", "13.0", toolkit="13.3")]

    assert sentences("cu130") == sentences("cuda13.3.0") == sentences("cuda13") == []
    assert sentences("cu128") == ["The name pytorch:2.13.0-cu128 says CUDA 12.8, but it holds CUDA 13.0 and 13.3."]


def test_no_published_name_is_misread():
    for row in published():
        claims = claims_about(row.uri, Image(row.framework, row.version, row.processor))
        assert row.version.startswith(claims.version or ""), row.uri
        assert claims.processor in (None, row.processor), row.uri


def test_a_tag_that_starts_with_a_librarys_version_finds_the_frameworks_cells():
    images = list({spec.image for spec in CATALOG.specs().values()})
    named = by_name(images, "pytorchlightning/pytorch_lightning:2.5.1-py3.11-torch2.13-cpu")

    assert {(image.series, image.processor) for image in named} == {("2.13", "cpu")}
