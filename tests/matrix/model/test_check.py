from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.check import Check, Skip
from dlmatrix.matrix.model.facts import Facts

UNKNOWN = Facts(Cell("pytorch", "2.0", "gpu", "nccl"))
versions = st.builds("{}.{}.{}".format, st.integers(1, 2), st.sampled_from([0, 1, 9, 10]), st.integers(0, 3))
ranges = st.builds("{}{}".format, st.sampled_from(["<", "<=", "==", "!=", ">=", ">", "~="]), versions)


@given(ranges, ranges, versions, st.sampled_from(["11.3", "11.8"]), st.sampled_from(["image", "wheels"]))
def test_what_is_skipped_on_partial_facts_is_skipped_on_all_of_them(applies, skips, version, cuda, runtime):
    unless = [Skip("a", versions=skips), Skip("b", cuda="==11.3", runtime="image")]
    check = Check("c", "c.py", versions=applies, unless=unless)
    partial = Facts(Cell("pytorch", version.rpartition(".")[0], "gpu", "single"))
    whole = replace(partial, version=version, cuda=cuda, runtime=runtime)

    applicable = version in SpecifierSet(applies) and version not in SpecifierSet(skips)
    assert (check.skip_reason(whole) is None) == (applicable and (cuda, runtime) != ("11.3", "image"))
    if check.skip_reason(partial):
        assert check.skip_reason(whole)


@pytest.mark.parametrize("version", ["2.0.0+cpu", "2.0.0a0+git1234", "2.0.0.dev20230101"])
def test_a_vendor_or_nightly_build_counts_as_its_release(version):
    assert Check("c", "c.py", versions=">=2.0").skip_reason(replace(UNKNOWN, version=version)) is None


def test_expect_lifts_only_the_skips_that_describe_aws_images():
    check = Check("fused", "c.py", unless=Skip("AWS dropped it", versions=">=2", optional="apex"))

    assert check.skip_reason(UNKNOWN) == "AWS dropped it; --expect apex runs it anyway"
    assert check.skip_reason(UNKNOWN, ["apex"]) is None
    assert check.skip_reason(UNKNOWN, ["fused"]) is None
    assert replace(check, versions="<2").skip_reason(UNKNOWN, ["apex"])


@pytest.mark.parametrize("runtime", ["image", "wheels"])
def test_a_check_applies_wherever_any_build_of_its_package_is_found(runtime):
    check, bare = Check("c", "c.py", package="opencv"), replace(UNKNOWN, runtime=runtime, packages={"torch": "2.0.1"})

    assert check.skip_reason(replace(bare, packages=None)) is None
    assert check.skip_reason(bare).endswith("has no opencv; --expect opencv runs it anyway")
    assert check.skip_reason(replace(bare, packages={"opencv-python": "4"})) is None
    assert check.skip_reason(replace(bare, packages={"opencv-contrib-python-headless": "4"})) is None
    assert check.skip_reason(replace(bare, packages={"opencv-stubs": "4"}))


def test_a_missing_input_names_its_option():
    check = Check("c", "c.py", needs_input="bucket")

    assert check.skip_reason(UNKNOWN) == "needs --bucket"
    assert check.skip_reason(replace(UNKNOWN, inputs=frozenset(["bucket"]))) is None
