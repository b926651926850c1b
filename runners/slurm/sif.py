"""An image as Apptainer takes it: one SIF file, converted once and kept under its digest."""

from __future__ import annotations

import json
import re
import shlex
from typing import NamedTuple

from dlmatrix.matrix.model.image_uri import without_tag
from dlmatrix.matrix.planning.cost import PULL_SECONDS
from dlmatrix.runners.hosts.base import Host, explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import RegistryLogin, StoredImage
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_CONVERT_SECONDS = 2 * PULL_SECONDS  # packing the layers takes about as long as pulling them


class Conversion(NamedTuple):
    """What is to be converted."""

    uri: str
    digest: str
    foreign_arch: str | None  # if it is not the login node's own
    login: RegistryLogin | None


def require_apptainer(login: Host) -> str:
    """Gives its version."""
    reply = login.run("apptainer --version")
    if reply.code:
        raise NoVerdict(
            f"There is no apptainer on {login.name} to run images with. Put it on the PATH there, as `module load` "
            "may, or test the cell's wheels with --python VERSION."
        )
    return reply.output.strip()


def converted(wanted: Conversion, path: str, workspace: Workspace, cancel: CancelToken) -> StoredImage:
    """The image in the SIF file at `path`, which is made unless it is there. Its id is that path."""
    host = workspace.host
    require_apptainer(host)
    if host.run(shlex.join(["test", "-f", path]), cancel=cancel).code:
        _convert(wanted, path, workspace, cancel)
    listing = host.check_output("read the image", shlex.join(["apptainer", "sif", "list", path]), cancel=cancel)
    for number in re.findall(r"^ *(\d+) .*JSON\.Generic", listing, re.MULTILINE):
        stored = json.loads(host.check_output("read the image", shlex.join(["apptainer", "sif", "dump", number, path])))
        if "data" not in stored:  # which is Apptainer's own description
            image = StoredImage.from_configuration(path, {"config": stored})._replace(digest=wanted.digest)
            return image.with_size(max(map(int, re.findall(r"\|\d+-(\d+)", listing)), default=0), "sif")
    raise NoVerdict(f"{path} on {host.name} does not say how its image starts. Remove it, and rerun.")


def _convert(wanted: Conversion, path: str, workspace: Workspace, cancel: CancelToken) -> None:
    process, output = DetachedProcess(workspace), bytearray()
    variables = {"APPTAINER_TMPDIR": process.folder}  # so that a killed conversion leaves nothing elsewhere
    if wanted.login:
        variables |= {
            "APPTAINER_DOCKER_USERNAME": wanted.login.user,
            "APPTAINER_DOCKER_PASSWORD": wanted.login.password,
        }
    flags = ["--disable-cache", *([f"--arch={wanted.foreign_arch}"] if wanted.foreign_arch else [])]
    source, sif = f"docker://{without_tag(wanted.uri)}@{wanted.digest}", shlex.quote(path)
    lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        # On a file system without locks, two runs at worst both convert it.
        f"exec 9>{sif}.lock && flock 9 2>/dev/null",
        f"[ -f {sif} ] || {{ {shlex.join(['apptainer', 'build', *flags, 'new.sif', source])} && mv new.sif {sif}; }}",
    ]
    scripts = Scripts(run=shlex.join([".", f"{process.shared}/inside.sh"]), inside="\n".join(lines))
    ending = process.run(scripts, output.extend, cancel, setup=_CONVERT_SECONDS)
    if ending.why == "timeout":
        raise NoVerdict(f"Converting {wanted.uri} took over {_CONVERT_SECONDS // 60} minutes. Try a nearer registry.")
    if not ending.succeeded:
        raise NoVerdict(
            f"Apptainer could not convert {wanted.uri} on {workspace.host.name}: "
            f"{explain(output.decode(errors='replace'))} Check that the login node can pull it."
        )
