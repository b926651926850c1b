"""A package index on loopback that tells upload times, as the real one does."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.lab.web import Handler, WebServer
from tests.libraries.toys import OWN_PYTEST, make_wheel

LONG_AGO = "2020-01-01"


class DatedIndex:
    """It has the toy framework from the start. With `is_dated` unset, it keeps the times to itself."""

    def __init__(self, folder, address="127.0.0.1"):
        self.folder = folder
        self.is_dated = True
        self.days = {}  # by file name
        self.yanked = set()  # file names
        self.add("toy", "1.0.0")
        self.add("pip", "1.0")  # which every environment gets, and no toy check calls
        self._server = WebServer((address, 0), _Simple, self)
        self.url = f"{self._server.url}/simple"
        self.env = {"PIP_CONFIG_FILE": "/dev/null", "DLMATRIX_PACKAGE_INDEX": self.url, "UV_PYTHON_DOWNLOADS": "never"}

    def add(self, name, version, day=LONG_AGO, **more):
        self.days[Path(make_wheel(self.folder, name, version, **more)).name] = day

    def add_pytest(self):
        """A wheel that leads to this interpreter's own pytest."""
        code = OWN_PYTEST.format(site=str(Path(pytest.__file__).parents[1]))
        self.add("pytest", "9.0", code=f"{code}if __name__ == '__main__': sys.exit(sys.modules['pytest'].main())")

    def add_source(self, name, version, day=LONG_AGO):
        """A release that has no wheel. Its metadata can be read without a build."""
        path = self.folder / f"{name}-{version}.tar.gz"
        (self.folder / "PKG-INFO").write_text(f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n")
        (self.folder / "setup.py").write_text("raise SystemExit('this does not build')")
        with tarfile.open(path, "w:gz") as archive:
            for file in ("PKG-INFO", "setup.py"):
                archive.add(self.folder / file, f"{name}-{version}/{file}")
        self.days[path.name] = day

    def add_built(self, name, version, day=LONG_AGO, tool=None, before_building=""):
        """A release that has no wheel, and that builds with this tool once it has run this code."""
        wheel = Path(make_wheel(self.folder / "built", name, version))
        backend = f"import shutil\n{before_building}\ndef build_wheel(to, *_):\n"
        backend += f"    shutil.copy({wheel.name!r}, to)\n    return {wheel.name!r}"
        system = f"[build-system]\nrequires = {[tool] if tool else []}\nbuild-backend = 'backend'\nbackend-path = ['.']"
        path = self.folder / f"{name}-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for file, text in {"backend.py": backend, "pyproject.toml": system}.items():
                (self.folder / file).write_text(text)
                archive.add(self.folder / file, f"{name}-{version}/{file}")
            archive.add(wheel, f"{name}-{version}/{wheel.name}")
        self.days[path.name] = day

    def close(self):
        self._server.close()


class _Simple(Handler):
    def do_GET(self):
        index = self.server.owner
        kind, name = self.path.strip("/").split("/")
        if kind == "files" and name in index.days:
            self.reply(200, {}, (index.folder / name).read_bytes())
            return
        files = [
            {"filename": file, "url": f"/files/{file}", "hashes": {}, "yanked": file in index.yanked}
            | ({"upload-time": f"{day}T12:00:00Z"} if index.is_dated else {})
            for file, day in index.days.items()
            if file.startswith(f"{name}-")
        ]
        body = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files}).encode()
        self.reply(200 if files else 404, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, body)

    do_HEAD = do_GET
