"""PyTorch's images and checks."""

from functools import partial
from typing import Any

from dlmatrix.matrix.catalog import common
from dlmatrix.matrix.catalog.common import COMPILING_SECONDS, CPU_AND_GPU, SAGEMAKER_SECONDS
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.published import declare_images
from dlmatrix.matrix.catalog.releases import declare_releases
from dlmatrix.matrix.catalog.wheels import pytorch_builds, pytorch_wheels
from dlmatrix.matrix.model.check import KnownIssue, Skip
from dlmatrix.matrix.model.metric import Metric

_WITHOUT_MPI = [
    Skip("torch's mpi backend came with 1.11", backends="mpi", versions="<1.11"),
    Skip("torch's mpi backend is broken in 2.0.0 (pytorch/pytorch#97507)", backends="mpi", versions="==2.0.0"),
    Skip("the Training Compiler's torch has no mpi backend", backends="mpi", variants="trcomp"),
]
_NO_MPI = "doesn't have MPI built in"
_MPI_NOT_BUILT = [
    KnownIssue(_NO_MPI, "upstream wheels have no mpi backend", backends="mpi", runtime="wheels"),
    # From 2.7 they are upstream's wheels. For the earlier ones, AWS's own tests never start that backend.
    KnownIssue(_NO_MPI, "AWS's builds from 2.0 may have none", backends="mpi", versions=">=2.0", from_aws=True),
]
_NO_OPENSSL = KnownIssue(
    "runs the `openssl` program",
    "AWS's Dockerfile for CPUs installs no openssl, which inductor runs",
    versions=">=2.11",
    processors="cpu",
    from_aws=True,
)
_WRONG_EMBEDDINGS = common.fault_of_aws(
    "the embeddings' compiled gradient: got",
    "on one CPU thread, inductor in torch 2.6 overwrites an embedding's gradient where it should add to it",
    versions="==2.6.*",
    processors="cpu",
)
_SUMMED_GRADIENTS = common.fault_of_aws(
    "the ranks' gradients are summed, not averaged",
    "in torch 2.7 and 2.8, gloo's reduce-scatter sums when it is asked to average",
    versions=">=2.7,<2.9",
    backends="gloo",
)
# What every check that compiles has in common.
_INDUCTOR: dict[str, Any] = {"versions": ">=2.0", "programs": ["g++"], "timeout": COMPILING_SECONDS}

_check = partial(common.builtin_check, "pytorch")
_on_gpu = partial(_check, processors=["gpu"])
_on_every_backend = partial(_check, backends=["gloo", "nccl", "mpi"], unless=_WITHOUT_MPI, known_issue=_MPI_NOT_BUILT)
_horovod = partial(_on_gpu, backends="horovod", package="horovod")
_neuron = partial(_check, processors=["neuronx"], backends="xla", launcher="torchrun", timeout=COMPILING_SECONDS)
_sagemaker = partial(_check, backends=["gloo", "nccl"], hosts=2, timeout=SAGEMAKER_SECONDS, untried_on=CPU_AND_GPU)
_deepspeed = partial(
    _check,
    "deepspeed",
    "deepspeed_training.py",
    "Under ZeRO's stages 2 and 3 the loss falls, and every rank has the weights that one process would reach.",
    package="deepspeed",
    timeout=COMPILING_SECONDS,
)
_bandwidth = partial(
    _check,
    backends=["gloo", "nccl"],
    launcher="processes",
    metrics=Metric("bus_bandwidth", better="higher", tolerance=0.25, unit="GB/s"),
)

_COLLECTIVES = "All-reduce, broadcast, all-gather and barrier give exact results on every rank."
_ALLREDUCE = "Ones add up to the world size, and the ranks' numbers to their sum."
_MLP = "An MLP trains on two NeuronCores: its loss falls, and its weights are equal on both."

_CHECKS = [
    common.health("pytorch", ["cpu", "gpu", "hpu"]),
    common.entrypoint("pytorch", ["cpu", "gpu", "hpu"]),
    common.credentials("pytorch"),
    _check(
        "standalone",
        "standalone.py",
        "The version is the cell's. Matmul, its gradient and a convolution give known values, and tensors "
        "survive a round trip through NumPy. On a GPU, torch has CUDA and uses cuDNN. The cuDNN and the NCCL that it "
        "has loaded are of the major version that it was built with, and no older; any other difference is a warning.",
        processors=["cpu", "gpu", "hpu"],
    ),
    _check(
        "torchvision",
        "vision.py",
        "ResNet-18 builds and runs. The compiled operators `nms` and `roi_align` give known values. An image folder "
        "goes through transforms to known pixels, and images survive PNG and JPEG.",
        package="torchvision",
    ),
    _check(
        "mnist",
        "mnist.py",
        "A small CNN reads 90% of held-out digits, and gives the same scores from a checkpoint.",
        processors=["cpu", "gpu", "hpu"],
    ),
    _check("linear-regression", "linear_regression.py", "Gradient descent recovers known coefficients to 1%."),
    _check(
        "dataloader",
        "dataloader.py",
        "Every item arrives once and whole from two worker processes, through shared memory, and on a GPU through "
        "pinned memory.",
    ),
    _check(
        "attention",
        "attention.py",
        "Scaled dot-product attention agrees with a reference in double precision, forward and backward, causal and "
        "not. On a GPU so does its half-precision form, and `flash-attn` where that is installed; before Ampere, "
        "that is left out with a warning.",
        versions=">=2.0",
        ampere_for="flash-attn",
    ),
    _check(
        "transformers",
        "transformers_training.py",
        "A small GPT-2, made from a configuration, learns four sentences, with `Trainer` where there is `accelerate`. "
        "Read back from its files, it gives the same scores and generates them.",
        package="transformers",
        launcher="none",  # Trainer would take a rank's variables for a distributed run
        env={"HF_HUB_OFFLINE": "1"},
    ),
    _check(
        "bert-inductor",
        "bert_inductor.py",
        "Inductor generates kernels for a small BERT-like encoder, whose scores and gradient agree with "
        "eager mode's, and whose loss falls.",
        known_issue=[_NO_OPENSSL, *_WRONG_EMBEDDINGS],
        **_INDUCTOR,
    ),
    _on_gpu(
        "amp", "amp.py", "Autocast gives half precision, the loss falls, and the scaler skips a step that overflows."
    ),
    _on_gpu(
        "amp-inductor",
        "amp.py",
        "As `amp`, with a model for which inductor has generated kernels.",
        args="--inductor",
        **_INDUCTOR,
    ),
    _on_gpu("apex", "apex_fused.py", "`FusedAdam` and `FusedLayerNorm` agree with torch's own.", package="apex"),
    _check(
        "dgl",
        "dgl_gcn.py",
        "A generated graph is sampled, and survives a file. A GCN classifies 90% of its unlabelled nodes, which "
        "features alone cannot.",
        package="dgl",
        env={"DGLBACKEND": "pytorch"},
    ),
    _check(
        "s3-plugin",
        "s3_plugin.py",
        "awsio's two datasets return exactly the stored objects, with no loader workers and with two.",
        package="awsio",
        needs_input=["bucket", "s3-endpoint"],
        untried_on=CPU_AND_GPU,
    ),
    _check(
        "torchaudio",
        "audio.py",
        "A known tone is resampled, and peaks at its pitch in a spectrogram. A filter gives known values. The tone "
        "survives a file; where no backend for files is installed, that is a warning.",
        package="torchaudio",
    ),
    _check(
        "torchdata",
        "data_loading.py",
        "Every item arrives once across two workers, through each of datapipes, nodes and a resumed stateful "
        "loader that this torchdata has.",
        package="torchdata",
    ),
    common.opencv("pytorch"),
    common.telemetry("pytorch", "torch", first_with_imdsv2="1.11"),
    _on_every_backend("collectives", "collectives.py", _COLLECTIVES),
    # Not through torchrun, which came with 1.9: the oldest Gaudi image has 1.7.
    _check("collectives", "collectives.py", _COLLECTIVES, processors=["hpu"], backends="hccl", launcher="processes"),
    _on_every_backend(
        "ddp",
        "ddp.py",
        "A ResNet-18-like network's gradients equal one process's, its loss falls, and its weights are "
        "equal on every rank.",
        metrics=Metric("samples_per_second", better="higher", tolerance=0.3),
    ),
    _on_every_backend(
        "ddp-inductor",
        "ddp.py",
        "As `ddp`, with a network of one block, for which inductor has generated kernels.",
        args="--inductor",
        known_issue=[*_MPI_NOT_BUILT, _NO_OPENSSL],
        first=True,
        shares_cores=True,
        **_INDUCTOR,
    ),
    _check(
        "fsdp",
        "fsdp.py",
        "`fully_shard` splits the weights. Training leaves those that one process would reach, and they survive a "
        "sharded checkpoint.",
        backends=["gloo", "nccl"],
        launcher="processes",  # torchrun would first import torch itself, and `ddp` tests that
        versions=">=2.6",
        unless=[
            Skip("on GPUs, FSDP is made for NCCL", processors="gpu", backends="gloo"),
            Skip("`fully_shard` runs on a CPU from torch 2.7", processors="cpu", versions="<2.7"),
        ],
        known_issue=_SUMMED_GRADIENTS,
    ),
    # DeepSpeed takes any accelerator that it finds, and has one backend for each.
    _deepspeed(processors=["cpu"], backends="gloo", env={"DS_ACCELERATOR": "cpu"}),
    _deepspeed(processors=["gpu"], backends="nccl", env={"DS_ACCELERATOR": "cuda"}),
    _bandwidth(
        "bandwidth",
        "bandwidth.py",
        "All-reduces of 1 KiB to 16 MiB, or to 256 MiB over NCCL, give exact sums. Reports the transport, the "
        "latency of the smallest, and the bus bandwidth of the largest.",
    ),
    _on_gpu(
        "ddp-amp",
        "ddp_amp.py",
        "A ResNet-50-like network computes in half precision under DDP, its loss falls, and its weights are "
        "equal on both GPUs.",
        backends="gloo",
    ),
    _check(
        "uneven-gather",
        "uneven_gather.py",
        "Tensors whose size differs by rank are gathered whole: vectors, one of them empty, and matrices.",
        backends=["gloo", "nccl"],
        launcher="processes",
    ),
    _check(
        "collect-states",
        "collect_states.py",
        "Each rank's state dict arrives on rank 0 under its rank.",
        backends=["gloo", "nccl"],
        launcher="processes",
    ),
    _check(
        "lightning",
        "lightning_ddp.py",
        "A DDP fit lowers the loss and leaves equal weights, which a checkpoint restores. Lightning's own helpers, "
        "where its version has them, pass `uneven-gather` and `collect-states`.",
        backends=["gloo", "nccl"],
        companions="pytorch-lightning>=1.7",
        timeout=300,
    ),
    _on_gpu(
        "nccl-version",
        "nccl_version.py",
        "The NCCL that torch was built with has the version of the system's `libnccl.so.2`.",
        backends="nccl",
        versions="<=2.0.0",
        unless=[
            Skip("the Training Compiler replaces the image's torch", variants="trcomp"),
            Skip("wheels bring their own NCCL", runtime="wheels", optional="nccl-version"),
        ],
    ),
    _check(
        "mpi-launch",
        "mpi_launch.py",
        "The ranks were started by mpirun, and train together: the loss falls and their weights are equal.",
        backends=["gloo", "nccl"],
        launcher="mpirun",
    ),
    _horovod(
        "horovod",
        "horovod_training.py",
        "All-reduce gives exact values. Training lowers the loss, and leaves equal weights on every rank. "
        "`horovodrun` starts.",
    ),
    _horovod(
        "horovod-inductor",
        "horovod_training.py",
        "As `horovod`, with a model for which inductor has generated kernels.",
        args="--inductor",
        **_INDUCTOR,
    ),
    _neuron("neuron-allreduce-trn1", "neuron_allreduce.py", _ALLREDUCE, accelerator="Trainium"),
    _neuron("neuron-allreduce-inf2", "neuron_allreduce.py", _ALLREDUCE, accelerator="Inferentia2"),
    _neuron("neuron-mlp-trn1", "neuron_mlp.py", _MLP, accelerator="Trainium"),
    _neuron("neuron-mlp-inf2", "neuron_mlp.py", _MLP, accelerator="Inferentia2"),
    common.habana_suite("pytorch"),
    _check(
        "multinode-mnist",
        "multinode_mnist.py",
        "Two hosts each train on half of the digits. Their weights are equal, and read 90% of held-out digits.",
        backends=["gloo", "nccl"],
        hosts=2,
    ),
    _bandwidth(
        "multinode-bandwidth",
        "bandwidth.py",
        "As `bandwidth`, between two hosts. Where they have [EFA](several-hosts.md#efa), NCCL uses that.",
        hosts=2,
    ),
    _sagemaker(
        "sagemaker-mnist",
        "multinode_mnist.py",
        "The image's `train` runs `multinode-mnist` on the `train` and `test` channels.",
        launcher="train",
    ),
    _sagemaker(
        "sagemaker-mnist-groups",
        "multinode_mnist.py",
        "As `sagemaker-mnist`, with the two instances as an instance group. Only with `--on sagemaker`.",
        launcher="train-group",
    ),
]

PYTORCH = Framework(
    name="pytorch",
    title="PyTorch",
    module="torch",
    distributions=("torch",),
    images=[*declare_images("pytorch", _CHECKS, pytorch_wheels), *declare_releases("pytorch", pytorch_builds, "numpy")],
    checks=_CHECKS,
)
