"""The lab's file systems: a Debian root, and container images of one uncompressed layer."""

import hashlib
import io
import json
import platform
import tarfile
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from tests.frameworks.stacks import CHAINER_AND_FRIENDS
from tests.lab.cache import cached
from tests.lab.host import GUEST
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

# The least that follows SageMaker's contract: Python, and a `train` and a `serve` of our own.
CONTRACT = """
python=$(basename "$(readlink "$1/usr/bin/python3")")
libraries=$(chroot "$1" ldd /usr/bin/python3 | grep -o '/[^ ]*')
mkdir root
tar -C "$1" -chf - --exclude=__pycache__ "usr/bin/python3" "usr/lib/$python" $libraries | tar -C root -xf -
chroot root /usr/bin/python3 -c 'import http.server, json, runpy, subprocess, tarfile, tempfile, urllib.request'
install -D "$2" root/usr/local/bin/train
ln -s train root/usr/local/bin/serve
"""

# AWS's own toolkit, as in its PyTorch images for SageMaker.
TOOLKIT = """
/usr/bin/python3 -m pip install --quiet --root root --ignore-installed --break-system-packages --no-compile \
    sagemaker-training==5.1.4 sagemaker-pytorch-training==3.0.0
env -i "$(command -v chroot)" root /usr/bin/python3 -c 'import sagemaker_pytorch_container.training'
"""

OPEN_MPI = """
cp -a "$1" root
mkdir -p debs/partial
apt-get -qq -o Dir::State::status="$PWD/root/var/lib/dpkg/status" -o Dir::Cache::archives="$PWD/debs" \
    -o Dir::Cache::pkgcache= -o Debug::NoLocking=1 install --download-only --no-install-recommends openmpi-bin
for deb in debs/*.deb; do dpkg --fsys-tarfile "$deb" | tar -C root --keep-directory-symlink -xf -; done
rm -r debs
ln -s orterun root/usr/bin/mpirun
chroot root ldconfig
"""

# Chainer and sshd beside Open MPI, under the older toolkit of AWS's that its Chainer images are built on.
CHAINER = """
base=$("$2" -c 'import sys; print(sys.base_prefix)')
tar -C "$base" -cf - --exclude=test --exclude=site-packages --exclude='*.a' --exclude='*.opt-?.pyc' bin lib |
    tar -C root/usr/local -xf -
cp -a "${2%/bin/*}"/lib/python3.7/site-packages root/usr/local/lib/python3.7/
for program in train serve gunicorn; do
    { echo '#!/usr/local/bin/python'; tail -n +2 "${2%/*}/$program"; } > "root/usr/local/bin/$program"
    chmod +x "root/usr/local/bin/$program"
done
cp "$3" root/usr/local/lib/python3.7/site-packages/
chroot root sh -ec 'ldconfig; ssh-keygen -A; mkdir -p /run/sshd; ssh-keygen -q -t rsa -N "" -f /root/.ssh/id_rsa'
cp root/root/.ssh/id_rsa.pub root/root/.ssh/authorized_keys
echo 'StrictHostKeyChecking no' > root/root/.ssh/config
"""

# As in micromamba's own images: the program, and an environment that is on no PATH until it is activated.
CONDA = """
micromamba create --quiet --yes --prefix "$PWD/conda/envs/work" --relocate-prefix /opt/conda/envs/work \
    --channel conda-forge python=3.11
install -D "$(command -v micromamba)" conda/bin/micromamba
"""

LIGHTNING = """
printf 'torch\nnumpy\n' > present.txt
"$1" pip install --quiet --python /usr/bin/python3 --target lightning --excludes present.txt pytorch-lightning
"""

# conda-forge's llama.cpp, on a Debian whose Python runs the client.
LLAMA_CPP = """
micromamba create --quiet --yes --prefix "$PWD/conda" --relocate-prefix /opt/conda --channel conda-forge \
    'llama.cpp=9222=cpu*'
cp -al "$1" root
mv conda root/opt/
"""

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    """A folder that holds an image's blobs and its manifest."""

    folder: Path

    @property
    def manifest(self):
        return (self.folder / "manifest").read_bytes()

    @property
    def digest(self):
        return f"sha256:{hashlib.sha256(self.manifest).hexdigest()}"

    @property
    def blobs(self):
        """Each blob's file, by digest."""
        manifest = json.loads(self.manifest)
        return {
            manifest["config"]["digest"]: self.folder / "config",
            manifest["layers"][0]["digest"]: self.folder / "layer",
            **{layer["digest"]: self.folder / "upper" for layer in manifest["layers"][1:]},
        }

    def with_files(self, folder, files, **settings):
        """The same image under a second layer, which holds these texts by their paths.

        A text that begins with #! is a program. `settings` go in the image's `config`, as Entrypoint or User.
        """
        folder.mkdir(parents=True)
        (folder / "layer").symlink_to(self.folder / "layer")
        with tarfile.open(folder / "upper", "w") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(path)
                entry.size = len(text.encode())
                entry.mode = 0o755 if text.startswith("#!") else 0o644
                archive.addfile(entry, io.BytesIO(text.encode()))
        manifest, config = json.loads(self.manifest), json.loads((self.folder / "config").read_text())
        manifest["layers"].append(_describe(folder / "upper", manifest["layers"][0]["mediaType"]))
        config["config"] |= settings
        config["rootfs"]["diff_ids"].append(manifest["layers"][1]["digest"])
        (folder / "config").write_text(json.dumps(config))
        manifest["config"] = _describe(folder / "config", manifest["config"]["mediaType"])
        (folder / "manifest").write_text(json.dumps(manifest))
        return Image(folder)


def debian_root():
    return cached("debian", DEBIAN, lambda folder: sh('unshare --mount sh -ec "$2" sh "$1"', folder, DEBIAN)) / "root"


def busybox():
    return Image(cached("busybox", BUSYBOX, lambda folder: _build(folder, BUSYBOX)))


def debian():
    script = 'cp -al "$1" root\n'
    return Image(cached("debian-image", (DEBIAN, script), lambda folder: _build(folder, script, debian_root())))


def torch():
    return Image(cached("torch", (DEBIAN, TORCH), lambda folder: _build(folder, TORCH, debian_root())))


def conda_folder():
    """What an image has in /opt/conda."""
    return cached("conda", CONDA, lambda folder: sh(CONDA, cwd=folder)) / "conda"


def lightning_folder():
    """Lightning, with all that it needs beside torch and NumPy."""
    return cached("lightning", LIGHTNING, lambda folder: sh(LIGHTNING, find_uv_bin(), cwd=folder)) / "lightning"


def llama_cpp():
    return Image(cached("llama-cpp", (DEBIAN, LLAMA_CPP), lambda folder: _build(folder, LLAMA_CPP, debian_root())))


def contract():
    script, toolkit = CONTRACT + BUSYBOX, GUEST / "toolkit.py"
    recipe = (DEBIAN, script, toolkit.read_text())
    return Image(cached("contract", recipe, lambda folder: _build(folder, script, debian_root(), toolkit)))


def sagemaker_torch():
    script, env = TORCH + TOOLKIT, ["SAGEMAKER_TRAINING_MODULE=sagemaker_pytorch_container.training:main"]
    return Image(
        cached("sagemaker-torch", (DEBIAN, script), lambda folder: _build(folder, script, debian_root(), env=env))
    )


def open_mpi():
    return Image(cached("open-mpi", (DEBIAN, OPEN_MPI), lambda folder: _build(folder, OPEN_MPI, debian_root())))


def chainer():
    serving = GUEST / "chainer_serving.py"
    env = ["SAGEMAKER_SERVING_MODULE=chainer_serving:main", "SAGEMAKER_USE_NGINX=false", "LANG=C.UTF-8"]

    def build(folder):
        _build(folder, OPEN_MPI + CHAINER, debian_root(), CHAINER_AND_FRIENDS.python(), serving, env=env)

    recipe = (DEBIAN, OPEN_MPI, CHAINER, list(CHAINER_AND_FRIENDS.wheels), serving.read_text(), env)
    return Image(cached("chainer", recipe, build))


IMAGES = {
    "busybox": busybox,
    "debian": debian,
    "torch": torch,
    "llama-cpp": llama_cpp,
    "contract": contract,
    "sagemaker-torch": sagemaker_torch,
    "open-mpi": open_mpi,
    "chainer": chainer,
}


def _build(folder, script, *args, env=()):
    sh(script + "tar -C root -cf layer . && rm -rf root", *args, cwd=folder)
    layer = _describe(folder / "layer", "application/vnd.docker.image.rootfs.diff.tar")
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [f"PATH={PATH}", *env], "Cmd": ["/bin/sh"]},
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
