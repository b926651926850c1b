"""The wheels that stand in for AWS's images on a machine without Docker.

They hold no package that the image lacks, so that a check cannot pass on them for a reason that the image would not
share. The tables here say only what a row of `images.tsv` cannot: which Pythons will do, and the versions that the
image's build chose by itself. Without those, an installer takes today's NumPy, protobuf or setuptools.
"""

from packaging.version import Version

from dlmatrix.matrix.catalog.published import PublishedImage, Wheels, name_of
from dlmatrix.matrix.model.axis import LATEST, version_order

# Before 2.3, torch is built against NumPy 1, and imports pkg_resources, which setuptools has since dropped.
_OLD_TORCH = "numpy<2 setuptools<70"
_PATCHED_TORCH = "numpy<2 setuptools>=71,<76"  # the same, in images that AWS rebuilt until late 2024

# fmt: off
# torch.compile imports setuptools, which torch before 2.11 requires only on Python 3.12 and later.
_PYTORCH = {
    "1.10": (">=3.8,<3.10",  "numpy<2 setuptools==59.5.0"),
    "1.11": (">=3.8,<3.11",  f"{_OLD_TORCH} torchdata==0.3.0"),  # AWS built its own 0.4.0 for this torch
    "1.12": (">=3.8,<3.11",  _OLD_TORCH),
    "1.13": (">=3.8,<3.11",  _PATCHED_TORCH),
    "2.0":  (">=3.8,<3.11",  f"{_OLD_TORCH} torchvision==0.15.* torchaudio==2.0.* torchdata==0.6.* dgl==1.1.3"),
    "2.1":  (">=3.8,<3.12",  _PATCHED_TORCH),
    "2.2":  (">=3.8,<3.12",  _PATCHED_TORCH),
    "2.3":  (">=3.9,<3.12",  "numpy setuptools"),
    "2.4":  (">=3.9,<3.13",  "numpy<2 setuptools"),
    "2.5":  (">=3.9,<3.13",  "numpy<2 setuptools"),
    "2.6":  (">=3.9,<3.13",  "numpy setuptools"),
    "2.7":  (">=3.9,<3.14",  "numpy setuptools"),
    "2.8":  (">=3.9,<3.14",  "numpy setuptools"),
    "2.9":  (">=3.10,<3.14", "numpy setuptools"),
    "2.10": (">=3.10,<3.15", "numpy setuptools"),
    "2.11": (">=3.10,<3.15", "numpy"),
    "2.12": (">=3.10,<3.15", "numpy"),
    "2.13": (">=3.10,<3.15", "numpy"),
}

# The image has OpenCV's usual build, and the graphics libraries that it needs. A server often has not.
_OPENCV = "opencv-python-headless"
# Old releases set no upper bounds, and the newest protobuf, h5py and NumPy each break them.
_OLDEST_TENSORFLOW = "protobuf<3.21 h5py<3 numpy<1.19"
# TensorBoard imports pkg_resources, which setuptools 82 dropped.
_SETUPTOOLS = "setuptools<82"
_OLD_TENSORFLOW = f"protobuf<3.21 numpy<1.24 {_SETUPTOOLS}"

_TENSORFLOW = {
    "1.15": (">=3.6,<3.8",   _OLDEST_TENSORFLOW),
    "2.0":  (">=3.6,<3.8",   f"{_OPENCV}==4.5.5.64 {_OLDEST_TENSORFLOW}"),
    "2.1":  (">=3.6,<3.8",   f"{_OPENCV}==4.5.5.64 {_OLDEST_TENSORFLOW}"),
    "2.2":  (">=3.6,<3.9",   f"{_OPENCV}==4.5.5.64 {_OLDEST_TENSORFLOW}"),
    "2.3":  (">=3.6,<3.9",   f"{_OPENCV}==4.5.5.64 {_OLDEST_TENSORFLOW}"),
    "2.4":  (">=3.6,<3.9",   f"{_OPENCV}==4.5.5.64 {_OLD_TENSORFLOW}"),
    "2.5":  (">=3.6,<3.10",  f"{_OPENCV}==4.5.5.64 {_OLD_TENSORFLOW}"),
    "2.6":  (">=3.7,<3.10",  f"{_OPENCV}==4.5.5.64 {_OLD_TENSORFLOW}"),
    "2.7":  (">=3.7,<3.10",  f"{_OPENCV}==4.8.1.78 {_OLD_TENSORFLOW}"),
    "2.8":  (">=3.7,<3.11",  f"{_OPENCV}==4.8.1.78 {_OLD_TENSORFLOW}"),
    "2.9":  (">=3.7,<3.11",  f"{_OPENCV}==4.8.1.78 {_OLD_TENSORFLOW}"),
    "2.10": (">=3.7,<3.11",  f"{_OPENCV}==4.8.1.78 {_OLD_TENSORFLOW}"),
    "2.11": (">=3.8,<3.11",  f"{_OPENCV}==4.8.1.78 {_OLD_TENSORFLOW}"),
    "2.12": (">=3.8,<3.12",  f"{_OPENCV}==4.8.1.78 {_SETUPTOOLS}"),
    "2.13": (">=3.8,<3.12",  f"{_OPENCV}==4.8.1.78 {_SETUPTOOLS} numpy==1.24.3"),
    "2.14": (">=3.9,<3.12",  f"{_OPENCV}==4.8.1.78 {_SETUPTOOLS} numpy<2"),
    "2.16": (">=3.9,<3.13",  f"{_OPENCV}==4.10.0.84 {_SETUPTOOLS}"),
    "2.18": (">=3.9,<3.13",  f"{_OPENCV}==4.10.0.84 {_SETUPTOOLS}"),
    "2.19": (">=3.9,<3.13",  f"{_OPENCV}==4.11.0.86"),  # last built after setuptools 82 came out
    "2.21": (">=3.10,<3.14", f"{_OPENCV}==4.11.0.86"),
}
# fmt: on


def pytorch_wheels(image: PublishedImage) -> Wheels:
    """torch and its domain libraries, as far as the image has them and an index does."""
    python, pins = _PYTORCH[image.series]
    libraries = {"torch", "torchvision", "torchaudio", "torchdata", "dgl", "packaging"}  # DGL imports the last unasked
    if (image.series, image.processor) == ("2.13", "cpu"):
        # The quick start's cell stays light, and takes a CPU-only torch where an index offers one. The usual
        # torchvision does not load beside such a build.
        libraries = {"torch"}
    shipped = [package for package in image.packages if name_of(package) in libraries]
    requirements = {name_of(requirement): requirement for requirement in [*shipped, *pins.split()]}
    if image.processor == "gpu":
        requirements.pop("dgl", None)  # the one on the usual index has no CUDA kernels
    return Wheels(python, list(requirements.values()))


def tensorflow_wheels(image: PublishedImage) -> Wheels:
    """The published build of TensorFlow that is nearest to the image's, and OpenCV."""
    python, pins = _TENSORFLOW[image.series]
    return Wheels(python, [*tensorflow_builds(image.version, image.processor), *pins.split()])


def chainer_wheels(image: PublishedImage) -> Wheels:
    """Chainer, and CuPy for a GPU. Unlike the images of 4.x, they need Python 3.6, as the checks do."""
    python = ">=3.6,<3.8"
    # Chainer uses names that later NumPy and setuptools have dropped.
    requirements = [f"chainer=={image.version}", "numpy<1.22", "setuptools<70"]
    if image.processor == "gpu":
        requirements.append(f"cupy-cuda90=={image.version}")
        if image.version.startswith("4."):
            python = "==3.6.*"
    return Wheels(python, requirements)


def pytorch_builds(version: str, processor: str) -> list[str]:
    """The requirement for torch itself. Its build for CPUs differs by its index, and not by its name."""
    return [f"torch{_pin(version)}"]


def tensorflow_builds(version: str, processor: str) -> list[str]:
    """The requirements for TensorFlow itself."""
    release, pin = version_order(version)[:2], _pin(version)
    if processor == "cpu" and release >= (2, 1):
        # tensorflow-cpu is published only for x86, and only from 2.1.
        return [f"tensorflow-cpu{pin}; platform_machine == 'x86_64'", f"tensorflow{pin}; platform_machine != 'x86_64'"]
    if processor == "gpu" and release < (2, 1):
        return [f"tensorflow-gpu{pin}"]
    if processor == "gpu" and release >= (2, 15):
        return [f"tensorflow[and-cuda]{pin}"]
    return [f"tensorflow{pin}"]


def jax_builds(version: str, processor: str) -> list[str]:
    """The requirement for JAX itself, which brings the jaxlib that suits it."""
    cuda = 12 if version != LATEST and Version(version) < Version("0.7") else 13
    extra = f"[cuda{cuda}]" if processor == "gpu" else ""
    return [f"jax{extra}{_pin(version)}"]


def _pin(version: str) -> str:
    return "" if version == LATEST else f"=={version}"
