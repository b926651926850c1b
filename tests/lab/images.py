"""The lab's file systems: a Debian root, and container images of one uncompressed layer."""

import hashlib
import json
import platform
from dataclasses import dataclass
from pathlib import Path

from tests.lab.cache import cached
from tests.lab.shell import sh

# One root serves both the cloud-init host and the torch image, since building it is the slow part.
# It is the machine's own release, from the machine's own mirror.
DEBIAN = """
. /etc/os-release
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" | head -1)
mmdebstrap --quiet --mode=root --variant=essential --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --include=systemd-sysv,dbus,cloud-init,openssh-server,python3-pip,python-is-python3,mawk \
    "$VERSION_CODENAME" "$1/root" "deb $mirror $VERSION_CODENAME main"
rm -f "$1"/root/etc/ssh/ssh_host_* "$1"/root/usr/lib/python3*/EXTERNALLY-MANAGED
: > "$1/root/etc/resolv.conf"
"""

BUSYBOX = """
mkdir -p root/bin root/etc root/root
mkdir -m 1777 root/tmp
cp /bin/busybox root/bin/
chroot root /bin/busybox --install -s /bin
echo root:x:0:0::/root:/bin/sh > root/etc/passwd
"""

# Importing compiles the modules that checks use, in a fraction of the time that compiling them all takes.
TORCH = """
cp -al "$1" root
/usr/bin/python3 -m pip install --quiet --root root --ignore-installed --break-system-packages --no-compile \
    torch==2.13.0 numpy
rm -rf root/usr/local/lib/python3*/dist-packages/torch/test
env -i "$(command -v chroot)" root /usr/bin/python3 -c 'import numpy, torch._dynamo, torch.distributed.run'
"""

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    """A folder that holds an image's two blobs and its manifest."""

    folder: Path

    @property
    def manifest(self):
        return (self.folder / "manifest").read_bytes()

    @property
    def blobs(self):
        """Each blob's file, by digest."""
        manifest = json.loads(self.manifest)
        return {
            manifest["config"]["digest"]: self.folder / "config",
            manifest["layers"][0]["digest"]: self.folder / "layer",
        }


def debian_root():
    return (
        cached("debian", DEBIAN, lambda folder: sh('unshare --mount sh -ec "$2" sh "$1"', folder, DEBIAN))
        / "root"
    )


def busybox():
    return Image(cached("busybox", BUSYBOX, lambda folder: _build(folder, BUSYBOX)))


def torch():
    return Image(cached("torch", (DEBIAN, TORCH), lambda folder: _build(folder, TORCH, debian_root())))


IMAGES = {"busybox": busybox, "torch": torch}


def _build(folder, script, *args):
    sh(script + "tar -C root -cf layer . && rm -rf root", *args, cwd=folder)
    layer = _describe(folder / "layer", "application/vnd.docker.image.rootfs.diff.tar")
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [f"PATH={PATH}"], "Cmd": ["/bin/sh"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    (folder / "config").write_text(json.dumps(config))
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": _describe(folder / "config", "application/vnd.docker.container.image.v1+json"),
        "layers": [layer],
    }
    (folder / "manifest").write_text(json.dumps(manifest))


def _describe(blob, media_type):
    digest = hashlib.sha256()
    with blob.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"mediaType": media_type, "size": blob.stat().st_size, "digest": f"sha256:{digest.hexdigest()}"}
