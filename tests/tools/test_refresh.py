"""The catalog's new rows come from what real uv finds in an index."""

import zipfile
from pathlib import Path

import pytest

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.catalog.releases import Release, releases
from dlmatrix.matrix.tsv import read_table
from dlmatrix.runners.packages import resolver
from tests.libraries.toys import make_wheel
from tools import refresh


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that is the only source of packages."""
    settings = tmp_path / "pip.conf"
    settings.write_text(f"[global]\nno-index = true\nextra-index-url =\nfind-links = {tmp_path / 'wheels'}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(settings))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    for module in (refresh, resolver):
        monkeypatch.setattr(module, "PYTHONS", ["3.13", "3.12", "3.11", "3.10"])
    return tmp_path / "wheels"


def add_torch(index, version):
    wheel = Path(make_wheel(index, "torch", version, requires="nvidia-cuda-runtime==13.2.*"))
    with zipfile.ZipFile(wheel, "a") as contents:
        contents.writestr("torch/lib/libtorch_python.so", b"\0sm_80\0sm_80 sm_90a sm_120 compute_120\0")
    wheel.rename(wheel.with_name(f"torch-{version}-cp311.cp312-none-manylinux_2_28_x86_64.whl"))


def test_a_new_minor_gets_its_pythons_companions_cuda_and_architectures(index, tmp_path):
    for version in ("2.14.0", "3.0.0", "3.0.1", "3.0.2", "3.1.0", "3.2.0rc1"):
        add_torch(index, version)
    make_wheel(index, "torchvision", "0.40.0", requires="torch==3.0.1")
    make_wheel(index, "torchvision", "0.41.0", requires="torch==4.0.0")
    for name, version in (("torchaudio", "2.11.0"), ("numpy", "2.0"), ("nvidia_cuda_runtime", "13.2.5")):
        make_wheel(index, name, version)
    table = tmp_path / "releases.tsv"
    kept = Release("pytorch", "3.0.0", "cpu", ">=3.11")
    old = [Release("pytorch", "2.14.0", processor) for processor in ("cpu", "gpu")]
    refresh.write([*old, kept], table)

    problems = refresh.refresh(["pytorch"], table)

    companions = "torchvision==0.40.0 torchaudio==2.11.0 numpy"
    added = Release("pytorch", "3.0.1", "gpu", ">=3.11,<3.13", companions, "13.2", "8.0 9.0a 12.0+PTX")
    assert [Release(**row) for row in read_table(table)] == [*old, kept, added]
    assert [problem.partition(" was not added")[0] for problem in problems] == [
        "pytorch 3.1.0 (cpu)",
        "pytorch 3.1.0 (gpu)",
    ]


def test_every_minor_has_cells_and_every_row_is_a_sound_declaration():
    specs = CATALOG.specs()
    minors = {"pytorch-2": range(17), "tensorflow-2": range(23), "jax-0": range(9, 13)}
    wanted = [f"{major}.{minor}" for major in minors for minor in minors[major]]
    wanted += [f"{framework}-latest" for framework in ("pytorch", "tensorflow", "jax")]

    assert {f"{name}-{processor}-single" for name in wanted for processor in ("cpu", "gpu")} <= specs.keys()
    assert not [problem for image in CATALOG.images if not image.uri for problem in image.problems()]
    assert all(row.python for row in releases())
