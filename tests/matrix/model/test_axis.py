"""`Matrix.across`, and the names of the cells that it makes."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlmatrix import CATALOG, Check, Image, Matrix
from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.selection import select_cells

TOY = Matrix([Image("toy", "1.0", "gpu", wheels=["toy", "numpy<2"])], [Check("a", "a.py", backends=["single", "nccl"])])


def test_each_value_joins_the_name_in_the_order_given():
    base = CATALOG.only("pytorch-2.13-gpu-single")

    assert list(base.across(python="3.11", numpy="1.26", accelerator="t4").specs()) == [
        "pytorch-2.13-gpu-single-py3.11-numpy1.26-t4"
    ]
    assert list(base.across(h5py="3", python=["3.10", "3.9"]).specs()) == [
        "pytorch-2.13-gpu-single-h5py3-py3.9",
        "pytorch-2.13-gpu-single-h5py3-py3.10",
    ]


def test_an_axis_takes_the_place_of_the_catalogs_pin_and_of_its_image():
    [spec] = CATALOG.only("pytorch-2.0-cpu-single").across(numpy="2", python="3.11").specs().values()

    assert [wheel for wheel in spec.image.wheels if "numpy" in wheel] == ["numpy==2.*"]
    assert (spec.image.python, spec.image.uri) == ("==3.11.*", None)


def test_an_image_stays_for_the_python_that_it_holds_and_for_any_model():
    specs = CATALOG.only("pytorch-2.0-gpu-single").across(python=["3.9", "3.10"], accelerator="T4").specs()

    assert [bool(spec.image.uri) for spec in specs.values()] == [False, True]


def test_a_model_multiplies_only_the_cells_of_its_processor():
    specs = CATALOG.only("pytorch-2.13-*-single").across(accelerator=["A100", "T4"]).specs()

    assert list(specs) == ["pytorch-2.13-cpu-single", "pytorch-2.13-gpu-single-t4", "pytorch-2.13-gpu-single-a100"]


def test_a_plain_name_selects_every_cell_along_the_axes_unless_it_is_a_cells_own():
    def selected(matrix, pattern):
        return select_cells([spec.cell for spec in matrix.specs().values()], [pattern])

    many = TOY.across(python=["3.10", "3.11"], numpy=["1", "2"])

    assert len(selected(many, "toy-1.0-gpu-nccl")) == len(selected(many, "*-nccl")) == 4
    assert selected(many, "toy-1.0-gpu-nccl-py3.10") == [f"toy-1.0-gpu-nccl-py3.10-numpy{major}" for major in "12"]
    assert selected(TOY + many, "toy-1.0-gpu-nccl") == ["toy-1.0-gpu-nccl"]
    assert len(many.only("toy-1.0-gpu-nccl").specs()) == 4


@pytest.mark.parametrize(
    ("axes", "saying"),
    [
        ({}, "Name an axis"),
        ({"python": [3.10]}, "without quotes, 3.10 is 3.1"),
        ({"python": ["2.7"]}, 'like "3.11"'),
        ({"numpy": []}, "no values"),
        ({"numpy": ["<2"]}, 'like "1.26"'),
        ({"numpy": ["../1"]}, 'like "1.26"'),
        ({"accelerator": ["A1000"]}, "Did you mean a100"),
        ({"gpu": ["T4"]}, "Write accelerator="),
        ({"version": ["2.0"]}, r"with only\(\)"),
        ({"numpy": "1", "NumPy": "2"}, "given twice"),
        ({name: list(map(str, range(40))) for name in "abc"}, "64,000 environments"),
    ],
)
def test_a_wrong_axis_is_refused_with_the_remedy(axes, saying):
    with pytest.raises(SystemExit, match=saying):
        TOY.across(**axes)


@pytest.mark.parametrize(
    ("value", "version", "is_met"),
    [("1.2", "1.26.4", False), ("1.26", "1.26.4", True), ("2", "2.0.0+cpu", True), ("2.1.0", "2.1", True)],
)
def test_a_value_names_whole_numbers(value, version, is_met):
    assert Axis("numpy", value).is_met_by(version) is is_met


values = st.lists(st.sampled_from(["1", "1.1", "11", "2.0rc1", "latest"]), min_size=1, max_size=3, unique=True)


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(["numpy", "boto3", "a-b"]), values, min_size=1))
def test_every_combination_is_one_cell_with_a_name_of_its_own(axes):
    specs = TOY.across(**axes).specs()

    assert len(specs) == 2 * math.prod(map(len, axes.values()))
    for spec in specs.values():
        assert all(axis.requirement in spec.image.wheels for axis in spec.cell.axes)
