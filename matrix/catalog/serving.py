"""The images and the checks of model servers."""

from dataclasses import replace
from typing import Any

from dlmatrix.matrix.catalog.common import builtin_check, credentials
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.catalog.published import Wheels, declare_images
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.server import Server

_MODEL = "$DLMATRIX_JOB_MODEL"
_STARTING_SECONDS = 600  # they compile kernels and capture CUDA graphs first


def _completions(framework: str, port: int, args: list[str], **fields: Any) -> Check:
    return builtin_check(
        framework,
        "completions",
        "any_framework/completions.py",
        "The image's [server](serving.md) loads a tiny Llama, and continues two prompts with the known greedy tokens: "
        "twice, whole and streamed. On a GPU, it holds memory there.",
        server=Server(
            port=port,
            args=[*args, "--port", str(port)],
            prepare="common/tiny_model.py",
            timeout=_STARTING_SECONDS,
            loopback=True,  # these arguments are ours, and without --host some of the servers listen only there
        ),
        env={"HF_HUB_OFFLINE": "1", **fields.pop("env", {})},
        **fields,
    )


def _published_for_gpus(name: str, title: str, port: int, args: list[str], **fields: Any) -> Framework:
    completions = _completions(name, port, args, processors=["gpu"], memory_gib=12, ampere_for=name, **fields)
    checks = [completions, credentials(name, ["gpu"])]
    images = [replace(image, package=name) for image in declare_images(name, checks, lambda row: Wheels("", ()))]
    return Framework(name=name, title=title, module=name, distributions=(name,), images=images, checks=checks)


SERVERS = {
    server.name: server
    for server in (
        # Left alone, each would cut the GPU's whole memory into millions of this model's tiny cache blocks.
        _published_for_gpus(
            "vllm", "vLLM", 8000, [_MODEL, "--gpu-memory-utilization", "0.3"], env={"VLLM_NO_USAGE_STATS": "1"}
        ),
        _published_for_gpus("sglang", "SGLang", 30000, ["--model-path", _MODEL, "--max-total-tokens", "16384"]),
        # It has no image here: the check meets any of the user's own whose entrypoint is llama-server.
        Framework(
            name="llamacpp",
            title="llama.cpp",
            module="",
            distributions=(),
            images=[],
            checks=[_completions("llamacpp", 8080, ["--model", f"{_MODEL}/model.gguf"]), credentials("llamacpp")],
        ),
    )
}
