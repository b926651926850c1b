"""An image as Apptainer takes it: one SIF file, converted once and kept under its digest."""

from __future__ import annotations

import json
import posixpath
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
_TEMP_FOLDER = "${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-${TMPDIR:-/tmp}}}"  # as Apptainer chooses it
_NO_ROOM = re.compile(r"no space left on device|quota exceeded", re.IGNORECASE)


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
    # The whole image is unpacked here. A folder of our own can be removed, even after a conversion that was killed.
    scratch = f'"{_TEMP_FOLDER}/{process.name}"'
    variables = {}
    if wanted.login:
        variables = {
            "APPTAINER_DOCKER_USERNAME": wanted.login.user,
            "APPTAINER_DOCKER_PASSWORD": wanted.login.password,
        }
    flags = ["--disable-cache", *([f"--arch={wanted.foreign_arch}"] if wanted.foreign_arch else [])]
    source, sif = f"docker://{without_tag(wanted.uri)}@{wanted.digest}", shlex.quote(path)
    lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f"mkdir -m 700 {scratch} && export APPTAINER_TMPDIR={scratch} || exit",
        # On a file system without locks, two runs at worst both convert it.
        f"exec 9>{sif}.lock && flock 9 2>/dev/null",
        f"[ -f {sif} ] || {{ {shlex.join(['apptainer', 'build', *flags, 'new.sif', source])} && mv new.sif {sif}; }}",
    ]
    remove_scratch = f"{{ chmod -R u+rwX {scratch}; rm -rf {scratch}; }} 2>/dev/null"
    scripts = Scripts(shlex.join([".", f"{process.shared}/inside.sh"]), remove_scratch, "\n".join(lines))
    ending = process.run(scripts, output.extend, cancel, setup=_CONVERT_SECONDS)
    if ending.why == "timeout":
        raise NoVerdict(f"Converting {wanted.uri} took over {_CONVERT_SECONDS // 60} minutes. Try a nearer registry.")
    if not ending.succeeded:
        raise NoVerdict(_why_not_converted(wanted.uri, output.decode(errors="replace"), path, workspace.host))


def _why_not_converted(uri: str, output: str, path: str, login: Host) -> str:
    temp_folder = login.run(f'echo "{_TEMP_FOLDER}"').output.strip()
    room = (
        f"It unpacks the whole image in {temp_folder}, and keeps the result in {posixpath.dirname(path)}. "
        "Choose folders with more disk space with APPTAINER_TMPDIR on the login node, and with --shared-folder."
    )
    failure = f"Apptainer could not convert {uri} on {login.name}:"
    if no_room := _NO_ROOM.search(output):
        return f"{failure} {no_room[0].lower()}. {room}"
    return f"{failure} {explain(output)} Check that the login node can pull it. {room}"
