import os
import subprocess
import sys
from dataclasses import replace

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.prepare.probe import Contents
from dlmatrix.runners.prepare.system import with_system
from tests.matrix.report.tools import tool
from tests.project import REPOSITORY


def seen(*lines, user=""):
    return with_system(ImageContents(user=user), "\n".join([*lines, "dlmatrix has seen the system"]))


def test_this_machines_packages_are_those_that_dpkg_lists():
    probe = ["sh", REPOSITORY / "container_tests/harness/probe_system.sh"]
    found = with_system(ImageContents(), subprocess.check_output(probe, text=True))
    query = [tool("dpkg-query"), "--show", "--showformat", "${db:Status-Status} ${Package} ${Version}\n"]
    rows = map(str.split, subprocess.check_output(query, text=True).splitlines())

    installed = {(row[1], row[2]) for row in rows if row[0] not in ("config-files", "not-installed")}
    assert {(name.partition(":")[0], version) for name, version in found.system_packages["dpkg"].items()} == installed
    assert "libc.so.6" in found.libraries


@pytest.mark.parametrize(
    ("manager", "lines", "packages"),
    [
        ("dpkg", ["Package: vim", "Status: deinstall ok config-files", "Version: 9"], {}),
        ("apk", ["P:musl", "V:1.2.5-r0"], {"musl": "1.2.5-r0"}),
        ("conda", ["ca-certificates-2024.8.30-hbcca054_0.json"], {"ca-certificates": "2024.8.30"}),
        (
            "rpm",
            ["bash x86_64 5.1-9", "glibc x86_64 2.34-1", "glibc i686 2.34-1", "gpg-pubkey (none) 8483c65d-5ccc5b19"],
            {"bash": "5.1-9", "glibc": "2.34-1", "glibc:i686": "2.34-1"},
        ),
    ],
)
def test_a_listing_counts_only_if_it_is_whole(manager, lines, packages):
    assert seen(f"dlmatrix begin {manager}", *lines, f"dlmatrix end {manager}").system_packages == {manager: packages}
    assert seen(f"dlmatrix begin {manager}", *lines).system_packages == {manager: None}


def test_a_probe_that_was_cut_short_leaves_all_unknown():
    assert with_system(ImageContents(), "dlmatrix begin dpkg") == ImageContents()


def test_the_hosts_driver_is_no_library_of_the_image():
    listing = "dlmatrix begin libraries", "libcuda.so.1", "libGL.so.1", "libGL.so.1.7.0", "dlmatrix end libraries"

    assert seen(*listing).libraries == ("libGL.so.1",)


@pytest.mark.parametrize(
    ("user", "is_root"),
    [("", True), ("0:100", True), ("root:users", True), ("toor", True), ("1000:0", False), ("trainer", False)],
)
def test_root_under_each_of_its_names(user, is_root):
    assert seen("dlmatrix superuser toor", user=user).is_root is is_root


@pytest.mark.parametrize("exists", [True, False])
def test_only_the_bundle_that_both_variables_name_counts(tmp_path, exists):
    (tmp_path / "ca.pem").write_text("certificates" * exists)
    env = {"PATH": os.environ["PATH"], "SSL_CERT_FILE": str(tmp_path / "ca.pem"), "SSL_CERT_DIR": str(tmp_path)}
    output = subprocess.check_output(["sh", BUILT_IN_SCRIPTS / "harness/probe_system.sh"], env=env, text=True)

    assert with_system(ImageContents(), output).has_ca_bundle is exists


def test_python_finds_a_bundle_only_by_a_link_that_leads_to_one(tmp_path):
    def finds_one(**env):
        env |= {"SSL_CERT_FILE": "", "SSL_CERT_DIR": str(tmp_path)}
        env |= {"PYTHONPATH": str(REPOSITORY), "DLMATRIX_JOB_WHOLE_IMAGE": "yes"}
        output = subprocess.check_output([sys.executable, BUILT_IN_SCRIPTS / "harness/probe.py"], env=env, text=True)
        contents = replace(Contents.parse(output), image=ImageContents())
        return contents.seen_as(Image("toy", "1.0.0", "cpu")).contents.python_finds_ca_bundle

    (tmp_path / "1a2b3c4d.0").symlink_to("authority.crt")
    assert finds_one() is False

    (tmp_path / "authority.crt").write_text("-----BEGIN CERTIFICATE-----\n")
    assert finds_one() is False

    (tmp_path / "authority.crt").write_text("-----BEGIN CERTIFICATE-----\n" * 100)
    assert finds_one() is True
    assert finds_one(REQUESTS_CA_BUNDLE=str(tmp_path / "gone.pem")) is False
