"""Images with an entrypoint, a user or a server of their own."""

import pytest

from dlmatrix import Server
from tests.clusters.sites import only_on
from tests.lab import images
from tests.lab.generated_images import TWO_FRAMEWORKS, Recipe, with_two_frameworks
from tests.lab.test_bisect import answer, nightlies
from tests.planted import Planter
from tests.project import REPOSITORY

SMALL = {"memory_gib": 0.1}
ENTRYPOINT_CHECK = f"Check('entrypoint', '{REPOSITORY}/container_tests/harness/entrypoint_verdict.sh', memory_gib=0.1)"
CREDENTIALS_CHECK = f"Check('credentials', '{REPOSITORY}/container_tests/credentials/scan.sh', memory_gib=0.2)"
SERVER = """#!/bin/sh
[ "$1" = --model ] || exec sleep 999
mkdir -p /tmp/www && cp "$2" /tmp/www/health && exec httpd -f -p 8000 -h /tmp/www
"""


@pytest.fixture
def use(site, tmp_path):
    def use(entrypoint, words=("/start",), **settings):
        image = images.busybox().with_files(tmp_path / "image", {"start": entrypoint}, Entrypoint=words, **settings)
        site.use(image, "own:1")
        site.project.checks.append(ENTRYPOINT_CHECK)

    return use


def test_checks_run_under_an_entrypoint_that_runs_commands(site, project, use):
    use('#!/bin/sh\nexport READY="yes, from $PWD"; touch /tmp/made\nexec "$@"\n', User="1234", WorkingDir="/etc")
    project.check("sees", '[ "$READY" = "yes, from /etc" ] && [ -f /tmp/made ] && [ "$(id -u)" != 0 ]', **SMALL)
    project.check("apart", '[ "$READY" = "yes, from /etc" ]', hosts=2, **SMALL)
    run = site.run()
    assert project.statuses() == {"entrypoint": "passed", "sees": "passed", "apart": "passed"}, run.stdout
    contents = project.result()["contents"]
    assert (contents["user"], contents["is_root"], contents["entrypoint"]) == ("1234", False, ["/start"])
    assert contents["size"] > 500_000


def test_a_bare_shell_is_an_entrypoint_too(site, project, use):
    use("", words=["/bin/sh", "-c"])
    run = site.run()
    assert project.statuses() == {"entrypoint": "passed"}, run.stdout


def test_a_broken_entrypoint_fails_its_own_check_and_no_other(site, project, use):
    use("#!/bin/sh\necho no such conda environment; exit 4\n")
    project.check("other", "true", **SMALL)
    run = site.run()
    assert project.statuses() == {"entrypoint": "failed", "other": "passed"}, run.stdout
    assert "exits with code 4" in project.outcome("entrypoint")["reason"]
    assert "no such conda environment" in project.outcome("entrypoint")["reason"]
    assert not site.leftovers()


def test_a_server_is_started_with_its_model_and_is_blamed_when_it_dies(site, project, use):
    use(SERVER)
    project.write("prepare.sh", 'echo weights >"$DLMATRIX_JOB_MODEL/file"')
    project.write("ask.sh", 'wget -qO- "$DLMATRIX_JOB_URL/health" | grep weights')
    for name, file in {"serves": "file", "dies": "absent"}.items():
        server = f"Server(args=['--model', '$DLMATRIX_JOB_MODEL/{file}'], prepare='prepare.sh', timeout=30)"
        project.checks.append(f"Check({name!r}, 'ask.sh', server={server}, memory_gib=0.1)")
    run = site.run()
    assert project.statuses() == {"entrypoint": "passed", "serves": "passed", "dies": "failed"}, run.stdout
    assert project.outcome("dies")["reason"].startswith("the server exited with code 1")
    assert not site.leftovers()


def test_the_variables_and_the_tmp_of_an_image_reach_its_entrypoint_as_under_docker(site, project, tmp_path):
    odd = 'built `date`, $(nproc), $ORIGIN "x" $$'
    files = {
        "start": '#!/bin/sh\nexport SEEN="$STAMP/$MODE"\nexec "$@"\n',
        "opt/bin/tool": "#!/bin/sh\ncat note",
        "tmp/app/note": "kept",
    }
    variables = ["PATH=/opt/bin:/bin", f"STAMP={odd}", "MAX_JOBS=7"]
    settings = {"Entrypoint": ["/start"], "Env": variables, "WorkingDir": "/tmp/app"}
    site.use(images.busybox().with_files(tmp_path / "image", files, **settings), "own:1")
    script = 'cd /tmp/app; echo "$SEEN"; echo $MAX_JOBS $PYTEST_XDIST_AUTO_NUM_WORKERS $(tool) >/dev/stderr'
    project.check("sees", script, env={"MODE": odd}, **SMALL)
    run = site.run()
    assert project.log("sees").read_text() == f"{odd}/{odd}\n7 2 kept\n", run.stdout


def test_a_missing_default_command_fails_and_checks_have_the_images_user_and_variables(site, project, tmp_path):
    recipe = Recipe("sudo", "", ["start-notebook.py"], "root", ["OMP_NUM_THREADS=64"])
    site.use(recipe.build(tmp_path / "image"), "own:1")
    project.checks.append(ENTRYPOINT_CHECK)
    project.check("look", "look", **SMALL)
    run = site.run()
    assert project.statuses() == {"entrypoint": "failed", "look": "passed"}, run.stdout
    assert "start-notebook.py" in project.outcome("entrypoint")["reason"]
    assert "seen OMP_NUM_THREADS=64\n" in project.log("look").read_text()
    if site.name == "kubernetes":  # Apptainer has no user but our own
        assert "seen user=1000:100 44\n" in project.log("look").read_text()
        assert project.result()["warnings"] == []
    assert not site.leftovers()


def test_a_default_command_whose_workers_keep_dying_fails(site, project, tmp_path):
    worker = "echo 'ImportError: libGL.so.1: cannot open shared object file'; echo 'Child process [9] died'"
    recipe = Recipe(None, "", ["sh", "-c", f"while sleep 1; do {worker}; done"], "root", [])
    site.use(recipe.build(tmp_path / "image"), "own:1")
    project.checks.append(ENTRYPOINT_CHECK)
    site.run()

    assert project.statuses() == {"entrypoint": "failed"}
    assert "its workers die: ImportError: libGL.so.1" in project.outcome("entrypoint")["reason"]


@only_on("slurm")
def test_a_script_does_not_hide_a_step_that_fails(site, project, tmp_path):
    command = ["sh", "-c", "python -m absent >/tmp/log 2>&1 & wait; echo done"]
    site.use(images.debian().with_files(tmp_path / "image", {}, Cmd=command), "own:1")
    project.checks.append(ENTRYPOINT_CHECK)
    site.run()

    assert "step `python -m absent` exits with code 1" in project.outcome("entrypoint")["reason"]


@only_on("kubernetes")
def test_a_server_has_to_be_reachable_and_healthy(site, project, use):
    probe = ["CMD-SHELL", 'wget -qO- "http://127.0.0.1:${PROBED:-8000}/passwd"']
    use('#!/bin/sh\nexec httpd -f -h /etc -p "$1"', Healthcheck={"Test": probe, "Interval": 10**8})
    project.checks.clear()
    for name, address, env in [("good", "8000", {}), ("hidden", "127.0.0.1:8000", {}), ("ill", "8000", {"PROBED": 9})]:
        project.check(name, "true", server=Server(ready="/passwd", args=[address]), env=env, **SMALL)
    run = site.run()
    assert project.statuses() == {"good": "passed", "hidden": "failed", "ill": "failed"}, run.stdout
    assert "loopback alone" in project.outcome("hidden")["reason"]
    assert "HEALTHCHECK" in project.outcome("ill")["reason"]


def test_the_cluster_finds_an_images_cells_where_there_is_no_docker(site, project, tmp_path):
    site.use(with_two_frameworks(tmp_path / "image"), "train:7")
    project.images = [f'Image("{name}", "{version}", "cpu", package="{name}")' for name, version in TWO_FRAMEWORKS]
    project.check("hello", "true", **SMALL)
    run = site.run("--image", site.uri, session="run")
    assert run.returncode == 0, run.stdout
    assert {path.parent.name for path in project.result_files()} == {"toy-1.0-cpu-single", "other-2.0-cpu-single"}
    assert not site.leftovers()


def test_bisect_finds_the_bad_one_among_nightly_images(site, project):
    nightlies(site.lab, project, ecr=False)
    found = answer(project, *site.flags, "--good", "nightly-17", "--bad", "nightly-21", env=site.env)
    assert (found["last_good"], found["first_bad"]) == ("nightly-18", "nightly-19")
    assert not site.leftovers()


def test_credentials_are_found_in_files_and_variables_and_what_was_not_seen_is_said(site, project, tmp_path):
    plant = Planter()
    files = {"app/.env": f"TOKEN={plant.github_token()}"}
    variables = [f"PATH={images.PATH}", f"HF_TOKEN={plant.hugging_face_token()}"]
    site.use(images.contract().with_files(tmp_path / "image", files, Env=variables), "own:1")
    project.checks.append(CREDENTIALS_CHECK)
    run = site.run()
    outcome = project.outcome("credentials")
    found = "a GitHub token in /app/.env; a Hugging Face token in the variable HF_TOKEN."
    assert outcome["failure"]["error"] == f"The image holds {found}", run.stdout
    assert outcome["warnings"][0].startswith("This runner cannot see the image's layers")
    assert plant.shown_in(run.stdout + project.log("credentials").read_text()) == []
