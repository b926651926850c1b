import base64
import hashlib
import sys
from pathlib import Path

import packaging.requirements
import pytest
from hypothesis import given
from hypothesis import strategies as st

from container_tests.any_framework import installed, modules
from container_tests.harness import probe
from container_tests.harness.distributions import installed_in
from tests.container_tests.packages import add_files, add_package


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The only folder on the path."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    return tmp_path


def conflicts():
    return [str(conflict) for conflict in installed.conflicts(installed.packages())]


@pytest.mark.parametrize("versions", [("1.0", "2.0"), ("2.0", "1.0")])
def test_of_two_versions_in_one_folder_the_one_that_was_copied_last_counts(site, versions):
    for version in versions:
        code = f"VERSION = {version}".encode()
        digest = base64.urlsafe_b64encode(hashlib.sha256(code).digest()).decode().rstrip("=")
        add_package(site, "bars", version, code.decode())
        (site / f"bars-{version}.dist-info/RECORD").write_text(f"bars.py,sha256={digest},{len(code)}\n")

    assert installed.packages()["bars"].version == versions[-1]
    assert installed_in([site])["bars"].version == versions[-1]
    assert next(probe.distributions())[1] == versions[-1]


def test_a_conflict_names_both_packages(site):
    add_package(site, "cloud_core", "1.0")
    add_package(site, "cloudsdk", "2.0", requires=["Cloud.Core (>=2)", "absent"])

    assert conflicts() == [
        "cloudsdk 2.0 requires Cloud.Core>=2, but cloud_core 1.0 is installed, and absent, which is not installed"
    ]


@pytest.mark.parametrize(
    ("requirement", "version"),
    [
        ("core==2.13.0", "2.13.0+cpu"),
        ("core>=2", "2.14.0.dev20260101"),
        ("core", "2019-custom build"),
        ("absent; extra == 'plots'", "1"),
        ("absent; python_version < '3'", "1"),
        ("core>dev", "1"),
    ],
)
def test_what_is_no_conflict(site, requirement, version):
    add_package(site, "core", version)
    add_package(site, "user", "1", requires=[requirement])

    assert conflicts() == []


def test_the_first_copy_on_the_path_counts(site):
    underneath = site / "underneath"
    underneath.mkdir()
    sys.path.append(str(underneath))
    add_package(underneath, "core", "1")
    add_package(underneath, "user", "1", requires=["core<2"])
    assert conflicts() == []

    add_package(site, "core", "2")
    assert conflicts() == ["user 1 requires core<2, but core 2 is installed"]


def test_eggs_are_read_without_their_extras(site):
    (site / "core-1.egg-info").write_text("Name: core\nVersion: 1\n")
    egg = site / "user-1.egg-info"
    egg.mkdir()
    (egg / "PKG-INFO").write_text("Name: user\nVersion: 1\n")
    (egg / "requires.txt").write_text("core>=2\n\n[plots]\nabsent\n")

    assert conflicts() == ["user 1 requires core>=2, but core 1 is installed"]


def test_what_an_interrupted_install_left_is_passed_over(site):
    (site / "~umpy-1.dist-info").mkdir()

    assert installed.packages() == {}


@pytest.mark.parametrize(
    ("name", "files", "names"),
    [
        ("cloud-sdk", ["cloud_sdk/__init__.py", "cloud_sdk/a.py", "other/__init__.py"], ["cloud_sdk", "other"]),
        ("opencv-python", ["cv2/__init__.py", "cv2/cv2.abi3.so", "opencv_python.libs/libpng-1a2b.so"], ["cv2"]),
        ("protobuf", ["google/protobuf/__init__.py", "google/_upb/_message.abi3.so"], ["google.protobuf"]),
        ("cudnn", ["nvidia/cudnn/lib/libcudnn.so", "nvidia/cudnn/lib/libcudnn.so.9"], []),
        ("careless", ["careless.py", "setup.py", "examples/train.py", "docs/conf.py"], ["careless"]),
        ("PyYAML", ["yaml/__init__.py", "_yaml/__init__.py", "tests/a.py", "../../bin/tool.py"], ["yaml"]),
        ("fast", ["speed.cpython-311-x86_64-linux-gnu.so"], ["speed"]),
        ("data", ["share/table.txt"], []),
    ],
)
def test_the_modules_that_users_import(site, name, files, names):
    add_package(site, name, "1", files=files)

    [package] = installed.packages().values()
    assert modules.importable(package) == names


def test_a_package_of_headers_is_not_given_the_code_in_its_folder(site):
    add_files(site, "nvshmem", {"nvidia/lib/bootstrap.so": ""})
    add_files(site, "cccl", {"nvidia/include/cub.h": ""})
    (site / "cccl-1.0.dist-info/top_level.txt").write_text("nvidia")

    assert installed.packages()["cccl"].files == []


def test_an_editable_package_is_found_where_its_code_is(site):
    add_files(site, "my-library", {"__editable__.my_library.pth": "source", "source/my_library/__init__.py": ""})
    (site / "my-library-1.0.dist-info/RECORD").write_text("__editable__.my_library.pth,,")
    sys.path.append(str(site / "source"))

    assert modules.importable(installed.packages()["my-library"]) == ["my_library"]


@given(version=st.integers(0, 5), bound=st.integers(0, 5))
def test_a_conflict_is_reported_exactly_when_the_bound_is_missed(version, bound):
    present = {"core": installed.Package("core", str(version), [], Path(), [])}

    unmet = installed.why_unmet(f"core>={bound}", packaging.requirements.Requirement, present)
    assert bool(unmet) == (version < bound)


def test_code_with_no_metadata_is_not_taken_for_the_package_that_it_hides(tmp_path, monkeypatch):
    first, later = tmp_path / "local/dist-packages", tmp_path / "python3/dist-packages"
    for folder in (first, later):
        folder.mkdir(parents=True)
    (first / "sniff.py").touch()
    add_package(later, "sniff", "5.1", "")
    monkeypatch.setattr(sys, "path", [str(first), str(later)])

    package = installed.packages()["sniff"]

    assert (package.site, package.version) == (first, "")
