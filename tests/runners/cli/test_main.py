import pytest

from dlmatrix.runners.cli.invocation import BUILT_IN_NOXFILE
from dlmatrix.runners.cli.main import nox_arguments


@pytest.mark.parametrize(
    ("typed", "for_nox"),
    [
        ("plan a-* --on ec2", "-s dlmatrix-plan -- a-* --on ec2"),
        ("toy-1.0-cpu-single --check -f", "-s toy-1.0-cpu-single -- --check -f"),
        ("run -- a-*", "-s dlmatrix-run -- a-*"),
        ("-f other.py report --strict", "-f other.py -s dlmatrix-report -- --strict"),
        ("-s plan -- a-*", "-s plan -- a-*"),
        ("-j 2 -t cpu", "-j 2 -t cpu"),
    ],
)
def test_a_session_can_be_typed_as_a_command(tmp_path, typed, for_nox):
    (tmp_path / "noxfile.py").write_text("from dlmatrix import register")

    assert nox_arguments(typed.split(), tmp_path) == for_nox.split()


def test_without_a_noxfile_of_ours_the_built_in_matrix_is_meant(tmp_path):
    (tmp_path / "noxfile.py").write_text("import nox")

    assert nox_arguments(["plan"], tmp_path) == ["--noxfile", str(BUILT_IN_NOXFILE), "-s", "dlmatrix-plan", "--"]
