"""Large, healthy stacks of real packages, after the lists of public images. They are kept in the user's cache."""

import hashlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

from container_tests.harness.pip_config import uv_variables
from tests.frameworks.product import environment, run_cell
from tests.frameworks.stacks import Stack


def uv(*arguments):
    variables = environment()
    variables |= uv_variables(variables)
    ended = subprocess.run([find_uv_bin(), *arguments], env=variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@dataclass(frozen=True)
class LargeStack:
    """Wheels as they were on one day, so that a later release cannot break them. With no day, they are the newest."""

    cell: str
    packages: str
    day: str = ""
    python_version: str = "3.11"

    def folder(self):
        """Its environment. The first call builds it."""
        key = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        folder = user_cache_path("dlmatrix-frameworks", ensure_exists=True) / f"stack-{key}"
        with FileLock(f"{folder}.lock"):
            if not (folder / "built").exists():
                self.build(folder)
                (folder / "built").touch()
        return folder

    def build(self, folder):
        python = Stack(f"=={self.python_version}.*", ("packaging",)).python()
        uv("venv", "--clear", "--python", python.resolve(), folder)
        options = []
        if self.day:
            # A local folder's wheels have no date.
            options = ["--exclude-newer", self.day, "--exclude-newer-package", "torch=false"]
        uv("pip", "install", "--python", folder, *options, *self.packages.split())

    def health(self, results, *changes):
        """Runs the check. The changes are made in a copy, which is of hard links and so lies beside the original."""
        folder = self.folder()
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if changes:
                subprocess.run(["cp", "-al", folder, f"{scratch}/copy"], check=True)
                folder = Path(scratch, "copy")
            for change in changes:
                change(folder)
            return run_cell(results, self.cell, "--check", "health", python=folder / "bin/python", offline=True)


class CondaStack(LargeStack):
    """Packages of conda-forge. Needs micromamba."""

    def build(self, folder):
        command = ["micromamba", "create", "--yes", "--quiet", "--no-pyc", "--prefix", os.fspath(folder)]
        command += ["--override-channels", "--channel", "conda-forge", f"python={self.python_version}"]
        subprocess.run([*command, *self.packages.split()], check=True)


def installing(*requirements):
    """A change that has no regard for the other packages."""
    return lambda folder: uv("pip", "install", "--python", folder, "--no-deps", "--no-build", *requirements)


def removing(name):
    return lambda folder: uv("pip", "uninstall", "--python", folder, name)


def rewriting(pattern, rewrite):
    def change(folder):
        paths = {path.resolve() for path in folder.glob(f"lib/python3*/site-packages/{pattern}")}
        assert paths, pattern
        for path in paths:
            contents = rewrite(path.read_bytes())
            path.unlink()  # the original has the same file
            path.write_bytes(contents)

    return change


def losing(library, pattern):
    """This machine has the library, so the files are made to ask for a version 9 of it, which no machine has."""
    return rewriting(pattern, lambda contents: contents.replace(library.encode(), f"{library[:-1]}9".encode()))


def cutting_short(pattern):
    """As a full disk leaves a file."""
    return rewriting(pattern, lambda contents: contents[:20])


_SCIPY_NOTEBOOK = (
    "jupyterlab notebook nbclassic jupyterhub ipywidgets ipympl jupyterlab-git altair beautifulsoup4 bokeh bottleneck "
    "cloudpickle cython dask[distributed] dill h5py matplotlib numba numexpr openpyxl pandas patsy protobuf tables "
    "scikit-image scikit-learn scipy seaborn sqlalchemy statsmodels sympy xlrd"
)

STACKS = {
    # After Jupyter's pytorch-notebook.
    "notebook": LargeStack("pytorch-2.13-cpu-single", f"torch==2.13.0 {_SCIPY_NOTEBOOK} pip setuptools"),
    # After Kaggle's image, which has three frameworks.
    "kaggle": LargeStack(
        "pytorch-2.13-cpu-single",
        f"torch==2.13.0 tensorflow==2.20.0 tf-keras jax flax optax {_SCIPY_NOTEBOOK} xgboost-cpu lightgbm catboost "
        "optuna shap plotly polars pyarrow duckdb nltk spacy gensim opencv-python-headless librosa geopandas folium "
        "transformers datasets lightning torchmetrics imbalanced-learn category-encoders umap-learn wordcloud "
        "google-cloud-storage google-cloud-bigquery boto3 pymongo lxml networkx onnx pytest xarray pip setuptools<81",
    ),
    # After Hugging Face's image for training.
    "hugging face": LargeStack(
        "pytorch-2.13-cpu-single",
        "torch==2.13.0 transformers datasets accelerate peft trl diffusers evaluate sentence-transformers tokenizers "
        "sentencepiece bitsandbytes safetensors tensorboard wandb gradio einops tiktoken librosa soundfile av pillow",
    ),
    # The same for TensorFlow, in the last days when Transformers had its models.
    "hugging face on tensorflow": LargeStack(
        "tensorflow-2.18-cpu-single",
        "tensorflow==2.18.0 tf-keras transformers==4.49.0 datasets evaluate sentencepiece tensorflow-probability "
        "tensorflow-datasets scikit-learn pandas pillow soundfile boto3 setuptools",
        day="2025-03-01",
    ),
    # After Google's image for TensorFlow, from before NumPy 2 and Keras 3.
    "tensorflow of 2023": LargeStack(
        "tensorflow-2.12-cpu-single",
        "tensorflow==2.12.1 tensorflow-hub tensorflow-datasets tensorflow-probability<0.21 "
        "tensorflow-addons==0.20.0 tensorflow-text==2.12.1 google-cloud-aiplatform google-cloud-storage "
        "google-cloud-bigquery jupyterlab pandas scikit-learn matplotlib opencv-python-headless pyarrow pip setuptools",
        day="2023-08-01",
        python_version="3.10",
    ),
    # After NVIDIA's JAX toolbox. It has CUDA's plug-in, and is tested where there is no driver.
    "jax": LargeStack(
        "jax-0.10-cpu-single",
        "jax[cuda13]==0.10.2 flax optax orbax-checkpoint chex equinox numpyro grain tensorstore einops ml-collections "
        "jaxtyping diffrax tensorboardx sentencepiece gcsfs matplotlib pandas scikit-learn ipython",
    ),
    # After NVIDIA's and PyTorch's own images: a CUDA build, with the libraries in nvidia-* wheels.
    "cuda": LargeStack(
        "pytorch-2.16-cpu-single",
        "torch==2.16.0 torchvision==0.29.2 timm kornia lightning albumentations onnx onnxruntime-gpu cupy-cuda13x "
        "nvidia-ml-py numba pandas scikit-learn pycocotools tensorboard ninja setuptools",
    ),
    # After the images that serve models and retrieve documents.
    "serving": LargeStack(
        "pytorch-2.13-cpu-single",
        "torch==2.13.0 fastapi uvicorn[standard] gunicorn ray[serve] mlflow onnxruntime openvino faiss-cpu langchain "
        "openai anthropic qdrant-client redis psycopg2-binary celery grpcio-tools opentelemetry-sdk "
        "opentelemetry-exporter-otlp azure-storage-blob azure-identity sentry-sdk streamlit orjson pandas scikit-learn",
    ),
    # After the images for vision and reinforcement learning, whose packages bring Qt, SDL and OpenGL.
    "simulation": LargeStack(
        "pytorch-2.13-cpu-single",
        "torch==2.13.0 opencv-python gymnasium stable-baselines3 ale-py pygame-ce mujoco pyglet pyopengl trimesh vtk "
        "pyside6-essentials imageio imageio-ffmpeg moviepy scikit-image scikit-learn simpleitk shapely rasterio pandas",
    ),
    # After Pangeo's ml-notebook.
    "conda": CondaStack(
        "jax-latest-cpu-single",
        "jax jaxlib=*=cpu* jupyterlab xarray dask netcdf4 zarr h5py pandas scikit-learn scikit-image matplotlib-base "
        "numba pyarrow shapely pyproj protobuf boto3 pyyaml lxml pip conda",
    ),
}
