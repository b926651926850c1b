"""Environments other than a cell's own wheels. They are built on first use, and kept in the user's cache."""

import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.image import Image
from dlmatrix.runners.packages.venv_cache import built_environment
from dlmatrix.runners.support.cancellation import NEVER
from tests.frameworks.product import environment

HOROVOD = "0.28.1"


@dataclass(frozen=True)
class Stack:
    """An environment of wheels."""

    python_range: str
    wheels: tuple[str, ...]

    @classmethod
    def of(cls, cell):
        image = CATALOG.specs()[cell].image
        return cls(image.python, tuple(image.wheels))

    def plus(self, *wheels):
        return replace(self, wheels=(*self.wheels, *wheels))

    def python(self):
        """Its interpreter. The first call builds it."""
        image = Image("stack", "0.0", "cpu", wheels=self.wheels, python=self.python_range)
        return built_environment(image, None, NEVER)


def stack(python_range, wheels):
    return Stack(python_range, tuple(wheels.split()))


class HorovodStack:
    """TensorFlow 2.12 and torch 2.0, with Horovod compiled for both. Needs Open MPI, CMake and minutes."""

    frameworks = stack("==3.10.*", "tensorflow==2.12.1 torch==2.0.1 numpy==1.24.3 setuptools==69.5.1 wheel pip")

    def python(self):
        folder = user_cache_path("dlmatrix-frameworks", ensure_exists=True) / f"horovod-{HOROVOD}"
        with FileLock(f"{folder}.lock"):
            if not list(folder.glob("*.whl")):
                self._compile(folder)
        [wheel] = folder.glob("*.whl")
        return self.frameworks.plus(f"horovod @ {wheel.as_uri()}").python()

    def _compile(self, folder):
        python = self.frameworks.python()
        with tempfile.TemporaryDirectory() as hooks:
            Path(hooks, "sitecustomize.py").write_text(_HIDE_CUDA)
            variables = environment(
                PATH=os.pathsep.join([str(python.parent), os.environ["PATH"]]),
                PYTHONPATH=hooks,
                MAKEFLAGS=f"-j{os.cpu_count()}",
                HOROVOD_DEBUG="1",  # no optimizing, which would triple the time
                **{f"HOROVOD_WITH_{part}": "1" for part in ("TENSORFLOW", "PYTORCH", "MPI")},
                **{f"HOROVOD_WITHOUT_{part}": "1" for part in ("MXNET", "GLOO")},
            )
            build = [python, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder]
            subprocess.run([*build, f"horovod=={HOROVOD}"], env=variables, check=True)


# Horovod builds for CUDA if torch finds any toolkit, and asks it with `python -c`.
_HIDE_CUDA = """
import sys
if "CUDA_HOME" in sys.orig_argv[-1]:
    import torch.utils.cpp_extension
    torch.utils.cpp_extension.CUDA_HOME = None
"""

TORCH = Stack.of("pytorch-2.13-cpu-single")
# With the companion there already, a test does not wait for pip.
TORCH_AND_FRIENDS = TORCH.plus("pytorch-lightning", "boto3")
WITH_TRANSFORMERS = TORCH.plus("transformers", "accelerate", "deepspeed==0.19.2", "setuptools==81.0.0")
OLD_LIGHTNING = stack(
    "==3.10.*", "torch==1.13.1 pytorch-lightning==1.8.6 torchmetrics==0.11.4 numpy==1.26.4 setuptools==69.5.1 six"
)
# Unlike tensorflow-cpu, it can load Addons' operators.
FULL_TENSORFLOW = stack("==3.10.*", "tensorflow==2.12.1 numpy==1.24.3 opencv-python-headless==4.8.1.78")
WITH_TENSORBOARD = Stack.of("tensorflow-2.21-cpu-single").plus("tensorboard==2.21.0")
# With MPI, and the toolkit on which AWS's Chainer images are built. The lab makes an image of it.
CHAINER_AND_FRIENDS = stack(
    "==3.7.*",
    "chainer==5.0.0 numpy<1.22 setuptools<70 mpi4py==3.1.6 wheel sagemaker-containers==2.8.6.post2 protobuf<3.21 "
    "flask==1.1.1 jinja2<3 markupsafe<2.1 itsdangerous<2 werkzeug<1",
)
WITH_HOROVOD = HorovodStack()
