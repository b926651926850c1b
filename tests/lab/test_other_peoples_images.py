"""Images of real torch, built in three common ways, pass the gate as the guide has it, and fail it when broken."""

from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import guides
from tests.lab.derived import derive, follow_guide
from tests.lab.images import PATH, conda_folder, lightning_folder

pytestmark = pytest.mark.slow

SITE = "/usr/local/lib/python3.11/dist-packages"
# Only the entrypoint puts the environment on the PATH, and the system's own Python has no torch.
CONDA = f"""
cp -a /from/conda /opt/conda
mv {SITE}/* /opt/conda/envs/work/lib/python3.11/site-packages/ 2> /dev/null || rm -rf {SITE}
cat > /entry <<'END'
#!/bin/bash
set -e
export MAMBA_ROOT_PREFIX=/opt/conda
eval "$(/opt/conda/bin/micromamba shell hook --shell bash)"
micromamba activate work
exec "$@"
END
chmod +x /entry
"""
UV = f"""
/from/uv venv --quiet --python /usr/bin/python3 /opt/venv
mv {SITE}/* /opt/venv/lib/python3.11/site-packages/
rm -r /usr/lib/python3/dist-packages/pip*
! /opt/venv/bin/python -m pip
"""


def slim(lab, engine, base, name):
    return derive(lab, engine, base, name)


def conda(lab, engine, base, name):
    return derive(lab, engine, base, name, CONDA, 'ENTRYPOINT ["/entry"]', mounts=[conda_folder()])


def uv(lab, engine, base, name):
    return derive(lab, engine, base, name, UV, f"ENV PATH=/opt/venv/bin:{PATH}", mounts=[Path(find_uv_bin())])


@pytest.mark.parametrize(
    ("build", "damage", "cause"),
    [
        (slim, "rm /usr/lib/python3.11/lib-dynload/_sqlite3.*", "sqlite3"),
        (conda, "chmod -x /entry", "permission denied"),
        (uv, "rm /opt/venv/lib/python3.11/site-packages/torch/lib/libgomp*", "libgomp"),
    ],
)
def test_it_passes_the_gate_until_it_is_broken(lab, project, build, damage, cause):
    engine = lab.engine(conda_folder(), lightning_folder(), Path(find_uv_bin()).parent)
    # The lab reaches no package index, so the images hold Lightning themselves.
    base = lab.publish("torch", "base:1", ecr=False)
    base = derive(lab, engine, base, "base:2", f"cp -an /from/lightning/. {SITE}", mounts=[lightning_folder()])
    healthy = build(lab, engine, base, "team/train:7")
    run_and_gate = guides.blocks("your-image.md", "sh")[1]

    passed = follow_guide(lab, engine, healthy, f"set -e\n{run_and_gate}", project.folder)
    assert passed.returncode == 0, passed.stdout
    for name in ("health", "entrypoint", "credentials", "standalone", "mnist"):
        assert project.outcome(name, "pytorch-2.13-cpu-single")["status"] == "passed"
    assert project.outcome("ddp", "pytorch-2.13-cpu-gloo")["status"] == "passed"

    # The tag moves to the broken build, and the passes of the healthy one are still there.
    entrypoint = ['ENTRYPOINT ["/entry"]'] if build is conda else []
    broken = derive(lab, engine, healthy, "team/train:7", damage, *entrypoint)
    failed = follow_guide(lab, engine, broken, run_and_gate, project.folder)
    assert failed.returncode == 1, failed.stdout
    assert cause in failed.stdout
