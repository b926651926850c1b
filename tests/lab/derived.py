"""Images that exist on one engine alone, made from another by a few lines."""

import os
import shlex
import sys

from tests.project import REPOSITORY


def derive(lab, engine, base, name, script="true", *changes, mounts=()):
    """Runs the script in the base image, and applies these lines of a Dockerfile. Mounts are seen below /from."""
    (lab.home / "build.sh").write_text(script)
    volumes = [f"--volume={path}:/from/{path.name}:ro" for path in (lab.home / "build.sh", *mounts)]
    flags = [f"--change={change}" for change in ("ENTRYPOINT []", 'CMD ["/bin/sh"]', *changes)]
    engine.run(
        shlex.join(["docker", "run", "--name=build", "--entrypoint=", *volumes, base, "sh", "-e", "/from/build.sh"])
    )
    engine.run(shlex.join(["docker", "commit", *flags, "build", name]) + " && docker rm build")
    return name


def dlmatrix_variables(folder):
    """Puts a `dlmatrix` command for this checkout in the folder, and gives the variables under which it is found."""
    command = folder / "bin/dlmatrix"
    command.parent.mkdir(exist_ok=True)
    command.write_text(f"#!{sys.executable}\nfrom dlmatrix import main\nmain()")
    command.chmod(0o755)
    return {"PATH": f"{command.parent}:{os.environ['PATH']}", "PYTHONPATH": str(REPOSITORY)}


def follow_guide(lab, engine, image, script, folder, **variables):
    """Runs commands of the guide to your image, as a user with Docker and the `dlmatrix` command would."""
    env = {
        "IMAGE": image,
        **dlmatrix_variables(lab.home),
        "DOCKER_HOST": engine.docker_host,
        "DLMATRIX_ON": "local",
        **variables,
    }
    return lab.run("sh", "-c", script, cwd=folder, env=env, timeout=1200)
