#!/usr/bin/python3
"""NVIDIA's container runtime, as far as it can be seen without a GPU: runc, with the driver and the toolkit's hook.

As on k3s, a pod gets it only by its runtime class. The driver offers CUDA 12.4.
"""

import json
import os
import re
import sys
from pathlib import Path

OFFERED = (12, 4)
REFUSAL = (
    "nvidia-container-cli: requirement error: unsatisfied condition: {}, "
    "please update your driver to a newer version, or use an earlier cuda container"
)


def add_driver(config):
    variables = dict(variable.split("=", 1) for variable in config["process"].get("env", ()))
    if variables.get("NVIDIA_VISIBLE_DEVICES", "void") == "void":
        return
    program = str(Path(__file__).with_name("nvidia-smi"))
    config["mounts"].append({"destination": "/usr/bin/nvidia-smi", "source": program, "options": ["bind", "ro"]})
    demand = re.search(r"cuda>=(\d+)\.(\d+)", variables.get("NVIDIA_REQUIRE_CUDA", ""))
    if demand and tuple(map(int, demand.groups())) > OFFERED and variables.get("NVIDIA_DISABLE_REQUIRE") != "true":
        hook = {"path": "/bin/sh", "args": ["sh", "-c", 'echo "$0" >&2; exit 1', REFUSAL.format(demand[0])]}
        config["hooks"] = {"prestart": [hook]}


if "--bundle" in sys.argv:
    file = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
    config = json.loads(file.read_text())
    add_driver(config)
    file.write_text(json.dumps(config))
os.execvp("runc", ["runc", *sys.argv[1:]])
