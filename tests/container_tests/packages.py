"""Packages written straight into a folder, as an installer would leave them."""

import subprocess
import tempfile
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

EXTENSION = EXTENSION_SUFFIXES[0]


def add_package(site, name, version, code=None, requires=(), files=()):
    """With `code`, the package has one module, of its own name."""
    if code is not None:
        (site / f"{name}.py").write_text(code)
        files = [f"{name}.py"]
    folder = site / f"{name}-{version}.dist-info"
    folder.mkdir()
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {text}" for text in requires)]
    (folder / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *fields, ""]))
    (folder / "RECORD").write_text("".join(f"{file},,\n" for file in files))


def add_files(site, name, contents, requires=()):
    """A package of version 1.0, which has these files, each with its text or its bytes."""
    for file, content in contents.items():
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    add_package(site, name, "1.0", requires=requires)
    hashes = {file: urlsafe_b64encode(sha256((site / file).read_bytes()).digest()).decode() for file in contents}
    rows = [f"{file},sha256={digest.rstrip('=')},\n" for file, digest in hashes.items()]
    (site / f"{name}-1.0.dist-info/RECORD").write_text("".join(rows))


def library(code="int helper(void) { return 1; }", name=None, needs=None):
    """The bytes of a shared library. `needs` names another that it is linked to, and that is then nowhere."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-o", "made.so", "-x", "c", "-", "-x", "none"]
        if name:
            command.append(f"-Wl,-soname,{name}")
        if needs:
            Path(folder, needs).write_bytes(library(name=needs))
            command += ["-Wl,--no-as-needed", needs]
        subprocess.run(command, input=code.encode(), cwd=folder, check=True)
        return Path(folder, "made.so").read_bytes()


def extension(name, statement="", needs=None):
    """The bytes of a compiled module, which runs the statement when it is imported. It takes no Python.h to build."""
    code = f"""
        int helper(void);
        void *PyModuleDef_Init(void *);
        struct definition {{ long references; void *head[4]; const char *name; void *rest[7]; }};
        static struct definition module = {{1, {{0}}, "{name}"}};
        void *PyInit_{name}(void) {{ {statement}; return PyModuleDef_Init(&module); }}
    """
    return library(code, needs=needs)
