"""`bisect` over the tags of an image, on hosts."""

import json
import platform
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from dlmatrix.runners.packages.uv_program import static_uv
from dlmatrix.runners.support.cancellation import NEVER
from tests.lab.images import IMAGES
from tests.lab.sandbox import CONTROL
from tests.lab.shell import wait_for
from tests.lab.test_own_hardware import CONTAINERS_AND_FOLDERS, add_server
from tests.project import CELL
from tests.search.dated_index import DatedIndex

BISECT = "-s", "bisect", "--", CELL, "--format", "json", "--confirm", "1"
ENDS = "--good", "nightly-1", "--bad", "nightly-30"
SITE = "usr/local/lib/python{}/dist-packages"


@pytest.fixture(autouse=True)
def _nothing_is_ever_left(lab):
    yield
    assert not lab.leftovers()


def publish(lab, base, tag, files, ecr=True):
    # The registry links to these files for as long as the lab lasts.
    folder = Path(tempfile.mkdtemp(dir=lab.sandbox.folder), "image")
    return lab.publish(IMAGES[base]().with_files(folder, files), f"train:{tag}", ecr)


def nightlies(lab, project, ecr=True):
    """30 nights, of which the 19th breaks the check. The 15th is missing, and the 16th fails in another way."""
    for night in {*range(1, 31)} - {15}:
        state = "truncated" if night == 16 else "broken" if night >= 19 else "fine"
        uri = publish(lab, "busybox", f"nightly-{night}", {"state": state, "night": str(night)}, ecr)
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{uri}")']
    project.check("works", 'echo "it is $(cat /state)"; grep -q fine /state')


def answer(project, *flags, **options):
    done = project.nox(*BISECT, *flags, stderr=subprocess.PIPE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_the_bad_one_of_30_nightlies_is_found_on_one_host(lab, project):
    nightlies(lab, project)
    found = answer(project, "--on", "ec2", "--max-cost", "0.5", *ENDS)

    assert (found["last_good"], found["first_bad"], found["culprits"]) == ("nightly-18", "nightly-19", [])
    assert "not in the image's Python packages" in found["verdict"]
    assert found["runs"] - found["confirmations"] <= 2 + 5 + 3  # the ends, the halvings, and around the 16th
    assert [instance.state for instance in lab.instances] == ["terminated"]
    assert 0 < found["cost_usd"] < 0.5
    assert not (project.folder / "results").exists()


@pytest.mark.slow
def test_an_interrupt_ends_the_host_and_the_same_command_goes_on(lab, project):
    nightlies(lab, project)
    with (lab.home / "said").open("w") as said:
        process = project.start(*BISECT, "--on", "ec2", *ENDS, stdout=said, stderr=said)
    wait_for(lambda: "[4]" in (lab.home / "said").read_text())
    process.send_signal(signal.SIGTERM)

    assert project.finish(process).returncode == 143
    assert not lab.leftovers()
    found = answer(project, "--on", "ec2", *ENDS)
    assert (found["first_bad"], found["resumed"] >= 3) == ("nightly-19", True)


@pytest.mark.slow
def test_a_host_that_is_lost_is_replaced(lab, project):
    nightlies(lab, project)
    with (lab.home / "said").open("w") as said:
        process = project.start(*BISECT, "--on", "ec2", "--spot", *ENDS, stderr=said)
    wait_for(lambda: "[4]" in (lab.home / "said").read_text())
    lab.instances[0].interrupt()

    assert json.loads(project.finish(process).stdout)["first_bad"] == "nightly-19"
    assert len(lab.instances) == 2


@pytest.mark.slow
def test_a_cap_too_low_launches_nothing(lab, project):
    nightlies(lab, project)
    done = project.nox(*BISECT, "--on", "ec2", "--max-cost", "0.01", *ENDS)

    assert (done.returncode, "--max-cost" in done.stdout, lab.instances) == (1, True, [])


@pytest.mark.slow
def test_on_a_server_it_steps_back_from_the_failure_in_the_results(lab, project):
    server = add_server(lab, "box")
    nightlies(lab, project, ecr=False)
    assert project.run("--host", "box").returncode == 1

    assert answer(project, "--host", "box")["first_bad"] == "nightly-19"
    assert server.run(CONTAINERS_AND_FOLDERS) == ""


@pytest.mark.slow
def test_two_runs_of_a_tag_that_has_moved_on_this_machine(lab, project):
    env = {"DOCKER_HOST": (engine := lab.engine()).docker_host}
    project.check("works", "grep -q fine /state")
    for state in ("fine", "broken"):
        uri = publish(lab, "busybox", "latest", {"state": state}, ecr=False)
        engine.run(f"docker pull {uri}")
        project.run("--on", "local", "--image", uri, "--run-id", state, env=env)
    found = answer(project, "--on", "local", "--image", uri, env=env)

    assert (found["last_good"], found["first_bad"], found["outside_packages"]) == ("fine", "broken", True)


@contextmanager
def dated_index(lab):
    (lab.home / ".cache/dlmatrix/uv").mkdir(parents=True, exist_ok=True)
    shutil.copy(static_uv(platform.machine(), None, NEVER), lab.home / ".cache/dlmatrix/uv")
    with lab.sandbox.entered():
        index = DatedIndex(lab.home / "index", CONTROL)
    for name in ("left", "right"):
        for version, day in {"1.0": "01-01", "1.1": "06-16", "2.0": "06-16", "2.1": "06-20"}.items():
            index.add(name, version, f"2024-{day}")
    with closing(index):
        yield index


@pytest.fixture
def index(lab):
    with dated_index(lab) as index:
        yield index


def installed(**versions):
    """The files of these packages, where Debian's Python finds them."""
    system = subprocess.run(["/usr/bin/python3", "-V"], capture_output=True, text=True, check=True).stdout
    site = SITE.format(system.split()[1].rpartition(".")[0])
    files = {}
    for name, version in versions.items():
        files[f"{site}/{name}.py"] = f"version = {version!r}"
        files[f"{site}/{name}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    return files


@pytest.mark.slow
@pytest.mark.parametrize("is_a_package", [True, False])
def test_from_the_tag_to_the_release_or_to_the_rest_of_the_image(lab, project, index, is_a_package):
    publish(lab, "contract", "n1", {**installed(left="1.0", right="1.0"), "state": "fine"})
    uri = publish(lab, "contract", "n2", {**installed(left="2.1", right="2.1"), "state": "broken"})
    condition = "left.version < '2'" if is_a_package else "open('/state').read() == 'fine'"
    project.check("works", f"import left\nassert {condition}", ".py")
    found = answer(project, "--on", "ec2", "--image", uri, "--good", "n1", env=index.env)

    culprit = {"package": "left", "good": "1.1", "bad": "2.0", "left_open": []}
    assert (found["culprits"], found["outside_packages"]) == ([culprit] * is_a_package, not is_a_package)
    assert len(lab.instances) == 1


@pytest.mark.slow
def test_days_and_supported_releases_on_top_of_an_image(lab, project, index):
    uri = publish(lab, "contract", "n1", installed(right="1.0"))
    project.check("works", "import left\nassert left.version < '2'", ".py")
    flags = "--on", "ec2", "--image", uri, "--with", "left"
    found = answer(project, *flags, "--good", "2024-06-01", "--bad", "2024-07-01", env=index.env)
    done = project.nox("-s", "supported", "--", CELL, *flags, "--package", "left", "--confirm", "1", env=index.env)

    assert (found["first_bad"], found["pins"]) == ("2024-06-16", ["left<2.0"])
    assert "works with left>=1.0,<2.0\n" in done.stdout
    assert len(lab.instances) == 2


def pass_and_failure_on_wheels(project, index, run):
    """Two runs of a cell that has no image, between which `left` has had two releases."""
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy", "left"])']
    project.check("works", "import left\nassert left.version < '2'", ".py", memory_gib=0.1)
    index.add("pip", "1.0")
    assert run("--run-id", "good", "--with", "left==1.0").returncode == 0
    assert run("--run-id", "bad").returncode == 1


@pytest.mark.parametrize("where", [("--host", "box"), pytest.param(("--on", "ec2"), marks=pytest.mark.slow)])
def test_between_two_runs_on_wheels(lab, project, index, where):
    add_server(lab, "box")
    where = *where, "--package-index", index.url
    pass_and_failure_on_wheels(project, index, lambda *flags: project.run(*where, *flags, env=index.env))
    found = answer(project, *where, "--good", "good", "--bad", "bad", env=index.env)

    assert found["culprits"] == [{"package": "left", "good": "1.1", "bad": "2.0", "left_open": []}]
