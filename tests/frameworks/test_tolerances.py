"""The tolerances leave room for another device's rounding, and none for a loss of precision."""

import pytest

from tests.frameworks.product import Patch, assert_failed, assert_passed, run_cell

pytestmark = pytest.mark.frameworks

TEN_TIMES_STRICTER = """
    from container_tests.common import verdict
    real = verdict.is_close
    verdict.is_close = lambda actual, expected, usual: real(actual, expected, usual._replace(share=usual.share / 10))
"""
# As tensor cores take their inputs: with ten bits of mantissa, which float16 has too.
IN_TF32 = """
    real = torch.nn.functional.scaled_dot_product_attention
    torch.nn.functional.scaled_dot_product_attention = lambda query, key, value, **options: real(
        (query / 3).half().float() * 3, key, value, **options
    )
"""


@pytest.mark.parametrize(
    ("cell", "package", "checks"),
    [
        ("pytorch-2.13-cpu-single", "torch", ["attention", "mnist"]),
        ("pytorch-2.13-cpu-gloo", "torch", ["ddp", "fsdp"]),
        ("jax-0.10-cpu-gloo", "jax", ["data-parallel"]),
    ],
)
def test_a_tenth_of_each_tolerance_for_rounding_is_enough_on_a_cpu(tmp_path, cell, package, checks):
    options = [word for check in checks for word in ("--check", check)]

    assert_passed(run_cell(tmp_path, cell, *options, patch=Patch(package, TEN_TIMES_STRICTER)), *checks)


def test_attention_in_tf32_is_not_taken_for_float32(tmp_path):
    outcome = run_cell(
        tmp_path, "pytorch-2.13-cpu-single", "--check", "attention", patch=Patch("torch", IN_TF32), kind="sabotaged"
    )

    assert_failed(outcome, "attention", "to within 0.0001")
