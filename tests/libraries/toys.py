"""Small packages, and a build backend for them, so that installing needs no network."""

import ensurepip
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.project import CELL

# It packs what wheel.txt lists. A line that starts with "!" is Python to run first.
BACKEND = """
import pathlib, re, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return {asks_for!r}

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "mylib-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: mylib\\nVersion: 1.0\\n" + {metadata!r})
    return info.name

prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{{folder}}/mylib-1.0-py3-none-any.whl", "w") as wheel:
        for line in pathlib.Path("wheel.txt").read_text().splitlines():
            exec(line[1:]) if line.startswith("!") else wheel.write(line, re.sub("^src/", "", line))
        info = "mylib-1.0.dist-info/"
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1.0\\n" + {metadata!r})
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "".join(name + ",,\\n" for name in wheel.namelist()))
    return pathlib.Path(wheel.filename).name
"""
OWN_PYTEST = """
import importlib.machinery, importlib.util, os, sys
sys.path.append({site!r})
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
spec = importlib.machinery.PathFinder.find_spec("pytest", [{site!r}])
sys.modules["pytest"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["pytest"])
"""


def make_wheel(folder, name, version, requires=None, code="", command=None):
    """With `command`, it has one of that name, which runs the file that it is given."""
    folder.mkdir(exist_ok=True, parents=True)
    info, needs = f"{name}-{version}.dist-info", f"Requires-Dist: {requires}\n" if requires else ""
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        if command:
            code += "\ndef main(): import runpy, sys; runpy.run_path(sys.argv[1])"
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{command} = {name}:main\n")
        wheel.writestr(f"{name}.py", f"version = {version!r}\n{code}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in wheel.namelist()))
    return wheel.filename


class Wheelhouse:
    """A folder that pip's own settings name as the only source of packages. It has the toy framework."""

    def __init__(self, project):
        self.folder = project.folder.parent / "wheels"
        self.add("toy", "1.0.0", command="toyrun")
        self.add("toy", "2.0.0")
        [pip] = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
        # Packed anew, as uv refuses to stream the file that comes with some Pythons.
        with zipfile.ZipFile(pip) as theirs, zipfile.ZipFile(self.folder / pip.name, "w") as ours:
            for name in theirs.namelist():
                ours.writestr(name, theirs.read(name))
        project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
        settings = self.folder.with_name("pip.conf")
        settings.write_text(f"[global]\nno-index = true\nfind-links = {self.folder}\n")
        self.env = {"PIP_CONFIG_FILE": settings}

    def add(self, name, version, **more):
        return make_wheel(self.folder, name, version, **more)

    def add_pytest(self):
        """A wheel that leads to this interpreter's own pytest."""
        self.add("pytest", "9.0", code=OWN_PYTEST.format(site=str(Path(pytest.__file__).parents[1])))


def make_library(project, packed, requires=(), asks_for=(), metadata="", settings=""):
    """Makes the project a package, mylib, whose wheel holds the files in `packed`."""
    project.write("backend/toy_backend.py", BACKEND.format(asks_for=list(asks_for), metadata=metadata))
    project.write("wheel.txt", "\n".join(packed))
    system = f"requires = {list(requires)}\nbuild-backend = 'toy_backend'\nbackend-path = ['backend']"
    dynamic = "dynamic = ['version', 'dependencies', 'optional-dependencies']"
    project.write("pyproject.toml", f"[build-system]\n{system}\n[project]\nname = 'mylib'\n{dynamic}\n{settings}")


def make_package(folder, name, version="1.0", settings="", code=""):
    """A project of one module, which uv builds by itself."""
    (folder / "src" / name).mkdir(parents=True, exist_ok=True)
    (folder / "src" / name / "__init__.py").write_text(code)
    system = "build-system = {requires = ['uv_build'], build-backend = 'uv_build'}"
    (folder / "pyproject.toml").write_text(f"{system}\n[project]\nname = '{name}'\nversion = '{version}'\n{settings}")


def run(project, wheelhouse, *flags, **variables):
    """Runs the cell on its own wheels."""
    return project.dlmatrix(CELL, *flags, env={**wheelhouse.env, **variables})


def git(folder, *arguments):
    who = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def cases(project, check="mine"):
    return {case["name"]: case["status"] for case in project.outcome(check)["cases"]}
