import pytest

from dlmatrix.runners.cli.bootstrap import _is_installed

METADATA = """\
Name: made-up
Version: 2.0
Provides-Extra: present
Provides-Extra: absent
Requires-Dist: pytest; extra == "present"
Requires-Dist: made-up-too; extra == "absent"
"""


@pytest.mark.parametrize(
    ("requirement", "is_met"),
    [
        ("made-up>=2", True),
        ("made-up>=3", False),
        ("made-up[present]", True),
        ("made-up[absent]", False),
        ("made-up-too; python_version < '3'", True),
    ],
)
def test_a_requirement_is_met_only_with_its_extras(tmp_path, monkeypatch, requirement, is_met):
    (tmp_path / "made_up-2.0.dist-info").mkdir()
    (tmp_path / "made_up-2.0.dist-info/METADATA").write_text(METADATA)
    monkeypatch.syspath_prepend(tmp_path)

    assert _is_installed(requirement) == is_met
