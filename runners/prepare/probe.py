"""One quick look at what a runtime really holds, before any check is believed."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.catalog import FRAMEWORKS, distributions_of
from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.contents import OLDEST_PYTHON, has_package, is_too_old
from dlmatrix.matrix.model.facts import Facts
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.results.result import ImageContents, Versions
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.prepare.system import with_system
from dlmatrix.runners.runtimes.base import Command, Runtime
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_SECONDS = 120


@dataclass(frozen=True)
class Interpreter:
    """One Python in a runtime, as `harness/probe.py` describes it."""

    executable: str
    version: str
    packages: Mapping[str, str]
    providers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by module, the packages that install it
    built_with: Mapping[str, str | None] = field(default_factory=dict)  # by module: a CUDA, "" for none, or unknown
    toolkit: str | None = None  # the CUDA that is installed
    shadowed: Sequence[str] = ()  # modules that the working folder has too
    modules: Mapping[str, str] = field(default_factory=dict)  # the package of each, if the whole image was asked for
    finds_ca_bundle: bool | None = None  # likewise

    def framework_of(self, image: Image) -> dict[str, str]:
        """The package that is the image's framework here, with its version. Empty if there is none."""
        names = list(distributions_of(image))
        if not image.package and image.framework in FRAMEWORKS:
            names += self.providers.get(_module_of(image), ())
        for name in names:
            if name in self.packages:
                return {name: self.packages[name]}
        return {}


@dataclass(frozen=True)
class ProbeResult:
    """What a runtime holds, seen as a build of one framework."""

    python: Interpreter | None = None
    programs: frozenset[str] = frozenset()  # of those that were looked for
    driver: str | None = None
    framework: Mapping[str, str] = field(default_factory=dict)  # its distribution and version, if installed
    cuda: str | None = None  # the framework's
    built_without_cuda: bool = False
    old_python: str | None = None  # the version, if the runtime's Python is too old for dlmatrix's own scripts
    python_without: str | None = None  # the one that `python` starts, if only another has the framework
    contents: ImageContents | None = None  # if the whole image was asked for
    offered_cuda: str | None = None  # by the driver

    @property
    def packages(self) -> Mapping[str, str]:
        return self.python.packages if self.python else {}

    @property
    def version(self) -> str | None:
        return next(iter(self.framework.values()), None)

    @property
    def python_version(self) -> str | None:
        return self.python.version if self.python else self.old_python

    @property
    def versions(self) -> Versions:
        toolkit = self.python.toolkit if self.python else None
        return Versions(self.version, self.python_version, self.cuda, toolkit, self.built_without_cuda)

    def lacks(self, name: str) -> bool:
        """Whether the name is neither a package nor a program here."""
        return name not in self.programs and not has_package(self.packages, name)

    def version_on(self, axis: Axis) -> str | None:
        """The version that it holds of the axis's package, or of Python."""
        return self.packages.get(axis.name) if axis.is_package else self.python_version

    def unmet_axis(self, image: Image) -> Axis | None:
        """The first of the image's axes whose value it does not hold."""
        for axis in image.software_axes:
            found = self.version_on(axis)
            if not (found and axis.is_met_by(found)):
                return axis
        return None

    def refine(self, facts: Facts, runtime: Runtime) -> Facts:
        """The facts of a plan, with what was found."""
        return replace(
            facts,
            version=self.version or facts.version,
            cuda=None if self.built_without_cuda else self.cuda or facts.cuda,
            runtime=runtime.kind,
            from_aws=runtime.from_aws if facts.from_aws is None else facts.from_aws,
            packages=self.python.packages if self.python else None,
            programs=self.programs,
        )


@dataclass(frozen=True)
class Contents:
    """All that `harness/probe.sh` found."""

    interpreters: Sequence[Interpreter]
    unreadable: Sequence[str]  # the versions of Pythons on which the probe did not run
    programs: frozenset[str]
    driver: str | None
    offered_cuda: str | None = None
    image: ImageContents | None = None  # all but its Python packages, which depend on the interpreter

    @classmethod
    def parse(cls, output: str) -> Contents:
        def said(topic: str) -> list[str]:
            return re.findall(rf"^dlmatrix {topic} (.+)$", output, re.MULTILINE)

        interpreters = [Interpreter(**json.loads(text)) for text in said("python")]
        driver, offered_cuda = (next(iter(said(topic)), None) for topic in ("driver", "offered CUDA"))
        return cls(interpreters, said("unreadable Python"), frozenset(said("program")), driver, offered_cuda)

    def seen_as(self, image: Image) -> ProbeResult:
        def suitability(python: Interpreter) -> tuple[bool, bool]:
            return bool(python.framework_of(image)), not is_too_old(python.version)

        # Where `python` and `python3` differ, the one with the framework is meant.
        python = max(self.interpreters, key=suitability, default=None)
        versions = [python.version] if python else self.unreadable
        result = ProbeResult(python, self.programs, self.driver, old_python=next(filter(is_too_old, versions), None))
        result = replace(result, contents=self._image_with(python), offered_cuda=self.offered_cuda)
        if python is None:
            return result
        usual = self.interpreters[0]
        if python.framework_of(image) and not usual.framework_of(image):
            result = replace(result, python_without=usual.executable)
        cuda = python.built_with.get(_module_of(image))
        if cuda is None and image.processor == "gpu":
            cuda = python.toolkit
        return replace(result, framework=python.framework_of(image), cuda=cuda or None, built_without_cuda=cuda == "")

    def _image_with(self, python: Interpreter | None) -> ImageContents | None:
        if self.image is None or (python is None and self.unreadable):
            return self.image
        if python is None:
            return replace(self.image, python_packages={}, modules={})
        return replace(
            self.image,
            python_packages=dict(python.packages),
            modules=dict(sorted(python.modules.items())),
            python_finds_ca_bundle=python.finds_ca_bundle,
        )


def look_inside(
    runtime: Runtime,
    images: Iterable[Image],
    cancel: CancelToken,
    programs: Collection[str] = (),
    processor: str = "cpu",
    devices: Sequence[str] = (),
    configured: ImageContents | None = None,
) -> Contents:
    """Looks for these images' frameworks, and for these programs. Given an image's configuration, it adds the rest."""
    modules = sorted(set(map(_module_of, images)))
    variables = {
        "DLMATRIX_JOB_PROGRAMS": " ".join(sorted(programs)),
        "DLMATRIX_JOB_WHOLE_IMAGE": "yes" if configured else "",
    }
    command = Command("probe.sh", modules, variables, processor, devices)
    process, log = DetachedProcess(runtime.workspace), bytearray()
    ending = process.run(runtime.scripts(process, command), log.extend, cancel, setup=_SECONDS)
    output = log.decode(errors="replace")
    if ending.why == "timeout":
        raise NoVerdict(f"{runtime.name} did not list its packages within {_SECONDS} s. Check that it starts.")
    if not ending.succeeded:
        raise NoVerdict(runtime.why_not_started(output))
    if "dlmatrix has looked" not in output:  # and silence would read as an image that holds nothing
        raise NoVerdict(
            f"What was printed in {runtime.name} did not arrive. Have its entrypoint pass a command's output on."
        )
    contents = Contents.parse(output)
    if runtime.python and not contents.interpreters:
        if old := next(filter(is_too_old, contents.unreadable), None):
            raise NoVerdict(f"{runtime.name} is Python {old}. It has to be Python {OLDEST_PYTHON} or later.")
        raise NoVerdict(f"{runtime.why_not_started(output)} It has to be Python {OLDEST_PYTHON} or later.")
    return replace(contents, image=configured and with_system(configured, output))


def must_hold_framework(image: Image) -> bool:
    """Whether we know the package to look for. A user's framework need not be a Python package at all."""
    if image.package or image.framework in FRAMEWORKS or (image.is_moving and image.wheels):
        return True
    named = {canonicalize_name(re.split(r"[^\w.-]", wheel)[0]) for wheel in image.wheels}
    return canonicalize_name(image.framework) in named


def require_framework(probed: ProbeResult, runtime_name: str, image: Image) -> None:
    """Raises NoVerdict if the runtime holds another framework, or another version, than the cell's."""
    if probed.version is None:
        if probed.python and must_hold_framework(image):
            package = distributions_of(image)[0]
            is_named = image.package or image.framework in FRAMEWORKS
            other_name = "" if is_named else " If its package has another name, declare package=."
            raise NoVerdict(
                f"{runtime_name} does not hold {image.framework}: it has no package {package} "
                f"for {probed.python.executable}. "
                f"Install {image.framework} {image.series} there, or choose another --python or --image.{other_name}"
            )
        return
    try:
        version = Version(probed.version)
    except InvalidVersion:
        raise NoVerdict(f"{runtime_name} holds {image.framework} {probed.version}, which is no version.") from None
    series = f"{version.major}.{version.minor}"
    if series != image.series and not image.is_moving:
        raise NoVerdict(
            f"{runtime_name} holds {image.framework} {probed.version}, not {image.series}. "
            f"Run a {image.family}-{series} cell on it, or choose another --python or --image."
        )


def _module_of(image: Image) -> str:
    if image.framework in FRAMEWORKS:
        return FRAMEWORKS[image.framework].module
    return re.sub(r"\W", "_", image.package or image.framework)
