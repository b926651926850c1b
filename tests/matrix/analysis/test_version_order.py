import itertools
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlmatrix.matrix.analysis.version_order import is_downgrade
from tests.matrix.report.tools import tool

# So few pieces that two versions often agree for a while.
PIECES = st.lists(st.sampled_from(["0", "1", "01", "9", "10", ".", "+", "~", "a", "Z", "rc"]), max_size=4).map("".join)


@st.composite
def debian_versions(draw):
    """Two versions that begin alike."""
    start = draw(st.sampled_from("01")) + draw(PIECES)
    versions = []
    for _ in range(2):
        epoch = draw(st.sampled_from(["", "", "", "", "0:", "1:"]))
        revision = draw(st.sampled_from(["", "-0", "-1", "-~", "-1-1"]))
        versions.append(epoch + start + draw(PIECES) + revision + draw(PIECES))
    return versions


@settings(max_examples=150)
@given(debian_versions())
def test_the_order_is_dpkgs_own(versions):
    for before, after in (versions, versions[::-1]):
        answer = subprocess.run([tool("dpkg"), "--compare-versions", after, "lt", before], capture_output=True)
        assert not answer.stderr
        assert is_downgrade("dpkg", before, after) == (answer.returncode == 0)


@pytest.mark.parametrize(
    ("system", "oldest_first"),
    [
        ("python", "1.0.dev1 1.0a1 1.0rc1 1.0 1.0.post1 1.9 1.10 1!0.1"),
        ("python", "0.23ubuntu1 0.23ubuntu2 0.24"),
        ("rpm", "1.0~rc1-1 1.0-1 1.0-2.el9 1.0-10.el9 1.0^git1-1 1.0a-1 1.0.1-1 1:0.1-1"),
        ("apk", "1.0_alpha1-r0 1.0_rc1-r0 1.0-r0 1.0-r9 1.0-r10 1.0_p1-r0 1.0a-r0 1.0.1-r0 1.10-r0"),
        ("conda", "1.1dev1 1.1a1 1.1.0rc1 1.1.0 1.1.0post1 1.9 1.10 2023c 2024a 1!0.4"),
    ],
)
def test_each_systems_own_rules(system, oldest_first):
    for older, newer in itertools.combinations(oldest_first.split(), 2):
        assert is_downgrade(system, newer, older), (older, newer)
        assert not is_downgrade(system, older, newer), (older, newer)


def test_another_build_of_one_python_release_is_no_downgrade():
    for before, after in itertools.permutations(["2.4.0", "2.4.0+cpu", "2.4.0+cu92", "2.4.0+cu118"], 2):
        assert not is_downgrade("python", before, after)


@given(st.sampled_from(["python", "dpkg", "rpm", "apk", "conda"]), st.text(), st.text())
def test_of_any_two_texts_at_most_one_is_the_older(system, one, other):
    assert not (is_downgrade(system, one, other) and is_downgrade(system, other, one))
