"""Small projects, drawn from a seed: real build back ends and real pytest, on toy wheels."""

import json
import os
import random
import textwrap

from tests.libraries.toys import git, make_package, make_wheel

# Each with the requirement that a project declares, its cell, and that cell's wheels.
FRAMEWORKS = {
    "torch": ("torch>=2.13,<2.14", "pytorch-2.13-cpu-single", ["torch==2.13.0"]),
    "jax": ("jax==0.6.*", "jax-0.6-cpu-single", ["jax==0.6.2"]),
}
BACK_ENDS = {
    "setuptools": "setuptools.build_meta",
    "setup.py": "",
    "hatchling": "hatchling.build",
    "flit_core": "flit_core.buildapi",
    "poetry-core": "poetry.core.masonry.api",
    "pdm-backend": "pdm.backend",
    "uv_build": "uv_build",
}
OWN_INDEX = "{name = 'a', url = 'own', format = 'flat', explicit = true}"
LIBRARY = '''
"""Doubles.

>>> double(2)
{shown}
"""
import dep, {framework}

def double(number):
    return {factor} * number
'''
TESTS = """
import os, warnings
import pytest
import mylib

@pytest.mark.parametrize("number", [0, 3])
def test_double(number): assert mylib.double(number) == 2 * number
def test_dep(): assert mylib.dep.WORKS
def test_helper(): import helper
def test_data(): assert open("data/link.txt").read() == "golden" and os.access("data/run.sh", os.X_OK)
def test_warns(): warnings.warn("old", DeprecationWarning)
def test_lazily(): import mylib.extra.deep
@pytest.mark.xfail
def test_known(): assert mylib.dep.version == "1.0"
@pytest.mark.skipif("SKIP_IT" in os.environ, reason="asked for")
def test_slow(): pass
"""


def fill_wheelhouse(folder):
    """The toy packages. `dep` 3.0 is broken, so which release is taken decides a case."""
    for name, versions in {"torch": ["2.12.1", "2.13.0", "2.14.0"], "jax": ["0.6.2", "0.7.2"]}.items():
        for version in versions:
            make_wheel(folder, name, version, requires="shared>=2")
    for version in ("1.0", "2.0", "3.0"):
        make_wheel(folder, "dep", version, code=f"WORKS = {version != '3.0'}")
        make_wheel(folder, "shared", version)
        make_wheel(folder, "helper", version, requires="shared<3" if version == "3.0" else None)
    make_wheel(folder, "numpy", "2.0")
    make_wheel(folder, "pip", "1.0")
    make_wheel(folder, "needy", "1.0", requires="torch>=2.14\nRequires-Dist: jax>=0.7")


class Generated:
    """One project below `top`. `install` is what its maintainer gives `uv pip install`, and `env` their variables."""

    def __init__(self, seed, top):
        self._random = random.Random(seed)
        self.choices = {}
        self.top, self.env, self._files, self._uv = top, {}, {}, []
        self.folder = top / self._choose("place", ["", "", "", "libs/my lib"])
        self.framework = self._choose("framework", FRAMEWORKS)
        declared, self.cell, wheels = FRAMEWORKS[self.framework]
        self._back_end = self._choose("back end", BACK_ENDS)
        self._package = self._choose("layout", ["src/mylib", "mylib"])
        faults = ["a case", "a doctest", "an import", "a conflict", "a forgotten module", "the fork"]
        self._fault = self._choose("fault", [None] * 8 + faults)
        self._target, self._arguments, self._tables = ".", list(wheels), []
        self._dependencies = [declared, *["needy"] * (self._fault == "a conflict")]
        self._extras = {}
        self._add_code()
        self._add_dep()
        self._add_helper()
        self._add_pytest_settings()
        self._add_metadata()
        self._write()
        self._add_git()

    @property
    def install(self):
        return [self._target, *self._arguments]

    @property
    def env_by_hand(self):
        """pytest refuses the doctests of a module that was imported from elsewhere than its source."""
        return self.env | ({"PYTHONPATH": "src"} if "--doctest-modules" in self.choices["addopts"] else {})

    def edit(self):
        """Changes something, as between two runs. Says whether it did."""
        kind = self._choose("edit", [None] * 7 + ["the library", "a new test", "a variable", "the fork"])
        if kind == "the library":
            path = self.folder / self._package / "__init__.py"
            before = path.stat()
            path.write_text(path.read_text().replace("return 2", "return 4").replace("return 3", "return 2"))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif kind == "a new test":
            (self.folder / self._tests / self._test_name.format("new")).write_text("def test_new(): assert False")
        elif kind == "a variable":
            self.env["UV_RESOLUTION"] = "highest" if "UV_RESOLUTION" in self.env else "lowest"
        elif kind == "the fork":
            self._add_fork(works=self._fault == "the fork")
        return bool(kind)

    def remove_what_the_wheel_lacks(self, copy):
        """By hand, the sources could stand in for it. dlmatrix does not let them, on purpose."""
        if self._lacks_a_module:
            (copy / self._package / "extra/deep.py").unlink()

    @property
    def _lacks_a_module(self):
        return self._fault == "a forgotten module" and self._back_end in ("setuptools", "setup.py")

    def _choose(self, what, options):
        self.choices[what] = self._random.choice(list(options))
        return self.choices[what]

    def _add_code(self):
        self._tests = self._choose("tests", ["tests", "tests", "qa/unit", f"{self._package}/tests"])
        self._test_name = self._choose("test files", ["test_{}.py", "test_{}.py", "{}_test.py", "{}_checks.py"])
        shown, factor = 5 if self._fault == "a doctest" else 4, 3 if self._fault == "a case" else 2
        self._files |= {
            f"{self._package}/__init__.py": LIBRARY.format(shown=shown, factor=factor, framework=self.framework),
            f"{self._package}/extra/__init__.py": "",
            f"{self._package}/extra/deep.py": "",
            f"{self._tests}/{self._test_name.format('it')}": TESTS,
            f"examples/{self._test_name.format('example')}": "def test_example(): pass",
            "README.md": ">>> 1 + 1\n2\n",
            "data/golden.txt": "golden",
            "data/run.sh": "",
        }
        if self._fault == "an import":
            self._files[f"{self._tests}/{self._test_name.format('broken')}"] = "import nowhere"
        if self._tests.startswith(self._package) or self._choose("tests are a package", [False, True]):
            self._files[f"{self._tests}/__init__.py"] = ""
        if self._choose("a conftest at the root", [False, True]):
            self._files["conftest.py"] = ""

    def _add_dep(self):
        """The library's own dependency, and whatever decides which one it gets."""
        in_pyproject = ["constraint", "override", "member", "sibling", "index"] * (self._back_end != "setup.py")
        ways = ["newest", "range", "markers", "PIP_CONSTRAINT", "UV_CONSTRAINT", "lowest", "lowest-direct", "uv.toml"]
        way = self._choose("dep", ways + in_pyproject)
        self._dependencies += {
            "range": ["dep>=1,<3"],
            "markers": ["dep<2; python_version < '3'", "dep==2.*; python_version >= '3'"],
        }.get(way, ["dep>=1"])
        if way.endswith("_CONSTRAINT"):
            self._files["pins.txt"] = "dep<3"
            self.env[way] = "pins.txt"
            self._arguments += ["-c", "pins.txt"]
        elif way.startswith("lowest"):
            self.env["UV_RESOLUTION"] = way
        elif way == "uv.toml":
            self._files["uv.toml"] = "constraint-dependencies = ['dep==1.0']"
        self._uv += {
            "constraint": ["constraint-dependencies = ['dep<3']"],
            "override": ["override-dependencies = ['dep==1.0']"],
            "member": ["sources.dep.workspace = true", "workspace.members = ['forks/*']"],
            "sibling": [f"sources.dep.path = '{os.path.relpath(self.top.parent / 'dep', self.folder)}'"],
            "index": [
                "sources.dep.index = 'a'",
                "index = [{name = 'a', url = 'own', format = 'flat', explicit = true}]",
            ],
        }.get(way, [])
        self._add_fork(works=self._fault != "the fork")

    def _add_fork(self, works):
        code, way = f"version = 'fork'\nWORKS = {int(works)}", self.choices["dep"]
        if way == "index":
            make_wheel(self.folder / "own", "dep", "2.0", code=code)
        elif way in ("member", "sibling"):
            make_package(self.folder / "forks/dep" if way == "member" else self.top.parent / "dep", "dep", code=code)

    def _add_helper(self):
        """What only the tests need."""
        way = self._choose("helper", ["extra", "group", "file", "included file", "tox.ini", "Poetry's group", "dev"])
        wanted = self._choose("helper's range", ["helper", "helper<3", "helper>=2"])
        if way in ("extra", "dev"):
            name = "dev" if way == "dev" else "test"
            self._extras[name] = [wanted]
            self._target = f".[{name}]"
        elif way == "group":
            self._tables.append(f"[dependency-groups]\nbase = ['{wanted}']\ntest = [{{include-group = 'base'}}]")
            self._arguments += ["--group", "test"]
        elif way.endswith("file"):
            text = wanted if way == "file" else "-c base.txt\n-r base.txt  # ours\n-e ."
            self._files |= {"requirements/test.txt": text, "requirements/base.txt": wanted}
            # Not editable by hand either: it is the build that is tested.
            self._arguments += ["-r", "requirements/base.txt"]
        else:
            if way == "tox.ini":
                self._files["tox.ini"] = f"[testenv]\ndeps =\n    {wanted}\n"
            else:
                self._tables.append(f"[tool.poetry.group.test.dependencies]\nhelper = '{wanted[6:] or '*'}'")
            self._arguments.append(wanted)

    def _add_pytest_settings(self):
        places = ["pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg"] + ["above"] * 2 * (self.folder != self.top)
        place = self._choose("pytest's settings", places)
        settings = {"python_files": self._test_name.format("*")} if "checks" in self._test_name else {}
        options = ["", "", "-x", "--doctest-modules --ignore=setup.py --ignore=noxfile.py", "--doctest-glob=*.md"]
        settings["addopts"] = self._choose("addopts", [*options, "-k 'not slow'", "--import-mode=importlib"])
        if self._choose("warnings are errors", [False] * 5 + [True]):
            settings["filterwarnings"] = "error::DeprecationWarning"
        if place != "above" and self._choose("testpaths", [False, True]):
            settings["testpaths"] = f"README.md {self._tests}" if "glob" in settings["addopts"] else self._tests
        if place != "above" and self._choose("pythonpath", [False, False, True]):
            settings["pythonpath"] = os.path.dirname(self._package) or "."  # noqa: PTH120
        self.env |= self._choose("variables", [{}, {}, {"SKIP_IT": "1"}, {"PYTEST_ADDOPTS": "-v"}])
        if place == "pyproject.toml":
            lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
            self._tables.append("\n".join(["[tool.pytest.ini_options]", *lines]))
            return
        name = "../../pytest.ini" if place == "above" else place
        lines = ["[tool:pytest]" if place == "setup.cfg" else "[pytest]", *map(" = ".join, settings.items())]
        self._files[name] = self._files.get(name, "") + "\n".join(lines)

    def _add_metadata(self):
        back_end, source = self._back_end, os.path.dirname(self._package)  # noqa: PTH120
        packages = ["mylib", *["mylib.extra"] * (not self._lacks_a_module)]
        if self._tests.startswith(self._package) and self._choose("tests are in the wheel", [True, False]):
            packages.append("mylib.tests")
        tables = [*self._tables, *["\n".join(["[tool.uv]", *self._uv])] * bool(self._uv)]
        if back_end == "setup.py":
            fields = {"name": "mylib", "version": "1.0", "packages": packages, "package_dir": {"": source or "."}}
            fields |= {"install_requires": self._dependencies, "extras_require": self._extras}
            self._files["setup.py"] = f"import setuptools\nsetuptools.setup(**{fields!r})"
        else:
            extras = [f"optional-dependencies.{name} = {json.dumps(lines)}" for name, lines in self._extras.items()]
            head = f"""
                [build-system]
                requires = ["{back_end}"]
                build-backend = "{BACK_ENDS[back_end]}"
                [project]
                name = "mylib"
                version = "1.0"
                description = "Doubles."
                dependencies = {json.dumps(self._dependencies)}"""
            own = {
                "setuptools": f"[tool.setuptools]\npackages = {packages}\npackage-dir = {{'' = '{source or '.'}'}}",
                "uv_build": f"[tool.uv.build-backend]\nmodule-root = '{source}'",
                "pdm-backend": f"[tool.pdm.build]\nincludes = ['{self._package}']\npackage-dir = '{source or '.'}'",
            }
            tables = [textwrap.dedent(head), *extras, *tables, own.get(back_end, "")]
        if tables:
            self._files["pyproject.toml"] = "\n".join(tables) + "\n"

    def _write(self):
        for name, text in self._files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self.folder / "data/run.sh").chmod(0o755)
        (self.folder / "data/link.txt").symlink_to("golden.txt")

    def _add_git(self):
        state = self._choose("git", ["none", "nothing added", "committed", "committed", "changed"])
        if state == "none":
            return
        (self.top / ".gitignore").write_text("results/\n*.log\n")
        (self.folder / "old.log").write_text("")
        git(self.top, "init")
        if state != "nothing added":
            git(self.top, "add", ".")
            git(self.top, "commit", "-m", "one")
        if state == "changed":
            (self.folder / "examples" / self._test_name.format("example")).unlink()
            (self.folder / self._tests / self._test_name.format("untracked")).write_text("def test_new(): pass")
