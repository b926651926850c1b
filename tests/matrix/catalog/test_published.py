"""The table of AWS's images, and what the catalog makes of it."""

import re
from datetime import date

import pytest
from packaging.requirements import Requirement

from dlmatrix.matrix.catalog import CATALOG, FRAMEWORKS, FRAMEWORKS_AND_SERVERS
from dlmatrix.matrix.catalog.published import name_of, published

SPECS = CATALOG.specs()
PUBLISHED = [image for image in CATALOG.images if image.uri]
ROWS = {row.uri: row for row in published()}
IMAGES = {image.uri: image for image in PUBLISHED}


def test_every_row_is_one_image():
    assert len(ROWS) == len(published()) == len(PUBLISHED)
    assert ROWS.keys() == IMAGES.keys()


def test_a_row_that_says_what_an_image_holds_says_where_that_was_read():
    for row in published():
        if row.packages or row.programs or row.lacks:
            assert re.fullmatch(r"[\w-]+@[0-9a-f]{7,}:\S+", row.source), row.uri
        else:
            assert not row.source, row.uri


def test_only_images_for_other_chips_are_unread():
    assert {row.processor for row in published() if not row.source} == {"neuronx", "hpu"}


def test_a_row_agrees_with_its_images_name():
    for row in published():
        tag = row.uri.partition(":")[2]
        assert tag.startswith(f"{row.version}-")
        if python := re.search(r"-py(3\d+)", tag):
            assert python[1] == row.python.replace(".", ""), row.uri
        if row.processor == "gpu" and row.framework != "chainer":
            assert f"-cu{row.cuda.replace('.', '')}-" in tag, row.uri


def test_a_row_agrees_with_itself():
    for row in published():
        assert not any(map(row.has, row.lacks)), row.uri
        if row.source:
            framework = Requirement(row.packages[0])
            assert framework.name in FRAMEWORKS_AND_SERVERS[row.framework].distributions, row.uri
            assert str(framework.specifier) == f"=={row.version}", row.uri
        assert [Requirement(package).name for package in row.packages] == [name_of(text) for text in row.packages]


@pytest.mark.parametrize(
    ("cell", "ships", "lacks"),
    [
        ("pytorch-2.0-gpu-horovod", {"horovod"}, set()),
        ("pytorch-2.0-gpu-single", {"apex", "dgl"}, {"horovod"}),
        ("pytorch-2.2-cpu-single", {"torchdata"}, {"dgl"}),
        ("pytorch-2.5-gpu-single", {"torchvision"}, {"apex", "torchdata"}),
        ("pytorch-2.13-cpu-gloo", {"torchaudio", "mpirun", "g++"}, {"torchdata"}),
        ("tensorflow-2.19-cpu-single", {"tensorboard", "train"}, {"horovod"}),
        ("tensorflow-2.21-cpu-single", {"opencv"}, {"tensorboard"}),
    ],
)
def test_what_a_cells_image_ships_and_lacks(cell, ships, lacks):
    assert ships <= set(SPECS[cell].image.ships)
    assert lacks <= set(SPECS[cell].image.lacks)


def test_a_horovod_cell_exists_exactly_where_an_image_ships_horovod():
    """Less TensorFlow 1.15, which the scripts do not suit."""
    shipping = {image.cell("horovod").name for image in PUBLISHED if "horovod" in image.ships}

    assert {name for name in SPECS if name.endswith("-horovod")} == {name for name in shipping if "1.15" not in name}
    assert all("horovod" in spec.image.ships for name, spec in SPECS.items() if name.endswith("-horovod"))


def test_chainer_4_is_known_to_hold_too_old_a_python():
    pythons = {image.series: image.holds_python for image in FRAMEWORKS["chainer"].images}

    assert pythons == {"4.0": "3.5", "4.1": "3.5", "5.0": "3.6"}


def test_telemetry_is_skipped_for_the_images_whose_hook_is_older_than_imdsv2():
    hook_learnt_imdsv2 = date(2022, 10, 3)
    for spec in SPECS.values():
        if spec.image.uri and "telemetry" in (check.name for check in spec.checks):
            applies = "telemetry" in (check.name for check in spec.applicable())
            assert applies == (date.fromisoformat(ROWS[spec.image.uri].date) >= hook_learnt_imdsv2), spec.cell.name


class TestWheels:
    """They are no kinder than the image that they stand in for."""

    # Every image has these, as the framework or the installer needs them. The wheels only hold them back.
    ALWAYS_THERE = frozenset({"numpy", "protobuf", "h5py", "setuptools"})
    SAME_PACKAGE = (("opencv-python-headless", "opencv-python"), ("cupy-cuda90", "cupy"))

    def test_they_hold_nothing_that_the_image_lacks(self):
        for image in PUBLISHED:
            names = {Requirement(wheel).name for wheel in image.wheels}
            for name in names - self.ALWAYS_THERE - set(FRAMEWORKS_AND_SERVERS[image.framework].distributions):
                assert ROWS[image.uri].has(dict(self.SAME_PACKAGE).get(name, name)), f"{image.uri}: {name}"

    def test_they_have_the_images_version_of_the_framework(self):
        for image in PUBLISHED:
            if image.wheels:
                assert str(Requirement(image.wheels[0]).specifier) == f"=={image.version}", image.uri

    @pytest.mark.parametrize(("machine", "build"), [("x86_64", "tensorflow-cpu"), ("arm64", "tensorflow")])
    def test_a_cpu_cell_gets_tensorflow_cpu_wherever_that_is_published(self, machine, build):
        wheels = map(Requirement, SPECS["tensorflow-2.12-cpu-single"].image.wheels)
        chosen = [wheel for wheel in wheels if wheel.marker and wheel.marker.evaluate({"platform_machine": machine})]

        assert [wheel.name for wheel in chosen] == [build]

    def test_the_quick_starts_cell_is_light(self):
        assert SPECS["pytorch-2.13-cpu-single"].image.wheels == ("torch==2.13.0", "numpy")
