"""Plans for named models, and for builds whose architectures are known."""

import pytest

from dlmatrix import CATALOG, Check, Image, Matrix
from dlmatrix.matrix.model.processor import MODELS, model_in
from dlmatrix.matrix.planning.hardware import bundled_types, lacks_code_for
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan


def plan(matrix, *models, **request):
    options = PlanOptions(**{"runtime": "image", **request}, accelerators=models)
    return make_plan(matrix.specs().values(), options, bundled_types())


def toy(**fields):
    return Matrix([Image("toy", "1.0", "gpu", uri="toy:1", **fields)], [Check("a", "a.py")])


def test_each_model_gets_a_host_of_its_own_and_a_cpu_cell_runs_once():
    made = plan(CATALOG.only("pytorch-2.16-*-single"), "T4", "H100", "T4")

    assert [cell.title.removeprefix("pytorch-2.16-") for cell in made.cells] == [
        "cpu-single",
        "gpu-single on T4",
        "gpu-single on H100",
    ]
    assert [hosts.candidates[0].hardware.accelerator for hosts in made.allocations] == [None, "T4", "H100"]


@pytest.mark.parametrize(
    ("model", "architectures", "runs"),
    [
        ("L4", ["8.6"], True),
        ("A100", ["8.6"], False),
        ("H100", ["8.6"], False),
        ("H100", ["8.6+PTX"], True),
        ("T4", ["8.0+PTX"], False),
        ("H100", ["9.0a"], True),
        ("B300", ["10.0a"], False),
        ("B300", ["10.0f"], True),
        ("T4", [], True),
    ],
)
def test_which_code_runs_on_which_gpu(model, architectures, runs):
    assert lacks_code_for(model, architectures) is not runs


def test_nothing_is_rented_for_a_model_that_the_build_has_no_code_for():
    made = plan(toy(architectures=["8.0"]), "T4", "A100")

    assert "no code for T4, whose compute capability is 7.5; it has 8.0" in made.cells[0].impossible
    assert [hosts.candidates[0].hardware.accelerator for hosts in made.allocations] == ["A100"]


def test_left_to_itself_the_plan_passes_over_such_a_model():
    [hosts] = plan(toy(architectures=["8.0"])).allocations

    assert hosts.rejected["g4dn.xlarge"] == "has T4, for which the build has no code"


def test_the_declared_architectures_say_nothing_of_another_image():
    assert plan(toy(architectures=["8.0"]), "T4", image="other:1").cells[0].jobs


def test_an_old_cuda_alone_is_only_a_warning():
    [cell] = plan(toy(cuda="11.3"), "H100").cells

    assert cell.jobs
    assert cell.warnings == ("The build may have no code for H100, which runs CUDA >=11.8 and not 11.3.",)


def test_a_check_for_another_model_is_left_out_and_not_excused():
    [cell] = plan(CATALOG.only("pytorch-1.13-neuronx-xla", checks="neuron-mlp-*"), "Trainium").cells

    assert ([job.check.name for job in cell.jobs], cell.left_out) == (["neuron-mlp-trn1"], ("neuron-mlp-inf2",))


def test_every_model_of_the_instance_table_is_known_by_its_products_name():
    assert {kind.hardware.accelerator for kind in bundled_types()} - {None} <= set(MODELS)
    assert model_in("NVIDIA RTX PRO 6000 Blackwell Server Edition") == "RTXPRO6000"
    assert model_in("NVIDIA A100-SXM4-80GB") == "A100"
