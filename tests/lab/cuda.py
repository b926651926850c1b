"""Real shared libraries under CUDA's names, for the real loader to choose between, and a host that has them.

None of them computes anything. Each only says whose copy it is.
"""

import base64
import subprocess
import zipfile

from tests.libraries.toys import make_wheel

SYSTEM_FOLDER = "/usr/local/cuda/lib"
NVIDIA_SMI = '#!/bin/sh\n[ "$1" = -L ] && echo "GPU 0: Tesla T4 (UUID: GPU-1)" || echo 550.54.15\n'
# Like cuDNN, it opens its parts by their bare names, and finds them beside itself through a RUNPATH.
_CUDNN = """
#include <dlfcn.h>
const char *owner_of(const char *name) {
    void *part = dlopen(name, RTLD_NOW);
    if (!part) return "absent";
    return dlsym(part, "owner") ?: "the machine's own";
}
"""


def compiled(source):
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-Wl,--enable-new-dtags,-rpath,$ORIGIN", "-o"]
    script = 'file=$(mktemp) && "$@" "$file" && cat "$file" && rm "$file"'
    return subprocess.run(
        ["sh", "-c", script, "sh", *command], input=source.encode(), stdout=subprocess.PIPE, check=True
    ).stdout


def library(owner):
    return compiled(f'const char owner[] = "{owner}";{_CUDNN}')


def driver(cuda):
    """libcuda.so.1, of a driver that offers this CUDA."""
    major, minor = map(int, cuda.split("."))
    return compiled(f"int cuDriverGetVersion(int *version) {{ *version = {major * 1000 + minor * 10}; return 0; }}")


def add_cuda_wheel(wheels, cuda):
    """NVIDIA's wheel of the runtime. Here it brings cuDNN too."""
    path, own = make_wheel(wheels, "nvidia_cuda_runtime", cuda), library("wheel")
    with zipfile.ZipFile(path) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    added = [f"nvidia/cudnn/lib/{name}" for name in ("libcudnn.so.9", "libcudnn_graph.so.9")]
    files |= dict.fromkeys(added, own)
    files[f"nvidia_cuda_runtime-{cuda}.dist-info/RECORD"] += "".join(f"{name},,\n" for name in added).encode()
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)


def set_up_like_the_deep_learning_ami(host, cuda):
    """Gives the host a GPU's driver, and a profile that puts one folder with CUDA, EFA and MPI on the library path."""
    names = "libcudnn.so.9 libcudnn_graph.so.9 libcudnn_engines.so.9 libfabric.so.1 libnccl-net.so libmpi.so.40"
    files = {
        f"{SYSTEM_FOLDER}/any": library("host"),
        f"{SYSTEM_FOLDER}/libcuda.so.1": driver(cuda),
        "/usr/local/bin/nvidia-smi": NVIDIA_SMI.encode(),
    }
    for path, data in files.items():
        host.run(f"echo {base64.b64encode(data).decode()} | base64 -d | install -D /dev/stdin {path}")
    host.run(f"cd {SYSTEM_FOLDER} && for name in {names}; do cp any $name; done")
    host.run(f"for home in /home/*; do echo 'export LD_LIBRARY_PATH={SYSTEM_FOLDER}' >$home/.bashrc; done")
