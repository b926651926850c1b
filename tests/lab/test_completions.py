"""The built-in `completions`, on an image whose entrypoint is the real llama-server."""

import shutil

import pytest

from tests import guides
from tests.lab.derived import derive

pytestmark = pytest.mark.slow

CELL = "llamacpp-9222.0-cpu-single"
SERVER = "/opt/conda/bin/llama-server"
# These stand for a server that reads its weights wrongly. They change the file on its way in.
FLIPPED_SIGNS = "data[200_003:260_003:4] = bytes(byte ^ 0x80 for byte in data[200_003:260_003:4])"
CUT_SHORT = "del data[len(data) // 2 :]"
DAMAGING_ENTRYPOINT = """
cat > /entry <<'END'
#!/usr/bin/python3
import os, pathlib, sys
if sys.argv[1] == "--model":
    model = pathlib.Path(sys.argv[2])
    data = bytearray(model.read_bytes())
    {damage}
    model.write_bytes(data)
os.execv("{server}", ["llama-server", *sys.argv[1:]])
END
chmod +x /entry
"""


def test_it_passes_until_the_weights_are_damaged(lab, project, tmp_path):
    engine = lab.engine()
    base = lab.publish("llama-cpp", "base:1", ecr=False)
    [noxfile] = (block for block in guides.blocks("serving.md", "python") if "llamacpp" in block)
    project.write("guide.py", noxfile)
    derive(lab, engine, base, "team/llama:7", "true", f'ENTRYPOINT ["{SERVER}"]', "CMD []")

    def run(run_id, damage=None):
        if damage:
            script = DAMAGING_ENTRYPOINT.format(damage=damage, server=SERVER)
            derive(lab, engine, base, "team/llama:7", script, 'ENTRYPOINT ["/entry"]', "CMD []")
        flags = ["--on", "local", "--check", "completions", "--run-id", run_id]
        project.nox("-f", "guide.py", "-s", CELL, "--", *flags, env={"DOCKER_HOST": engine.docker_host})
        assert engine.run("docker ps -aq") == ""
        shutil.copytree(project.folder / "results", tmp_path, dirs_exist_ok=True)  # for tools/record.py
        return project.outcome("completions")

    for number in range(10):
        healthy = run(f"healthy-{number}")
        assert healthy["status"] == "passed", healthy["reason"]
    assert "stop processing" in project.log("completions").with_name("server.log").read_text()

    wrong = run("sabotaged", FLIPPED_SIGNS)
    assert wrong["status"] == "failed"
    assert "the first whole completion of" in wrong["reason"]

    unreadable = run("cut-short", CUT_SHORT)
    assert unreadable["status"] == "failed"
    assert unreadable["reason"].startswith("the server exited with code 1")
    assert "model" in unreadable["reason"]
