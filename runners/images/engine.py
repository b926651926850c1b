"""Docker or podman on a host, driven by its command line."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dateutil.parser import isoparse

from dlmatrix.matrix.model.image_uri import Reference, without_tag
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.hosts.base import Host, disk_is_full, explain
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.likely_secrets import shown_command, shown_label
from dlmatrix.runners.support.waiting import polls

_PULL_SCRIPT = Path(__file__).with_name("pull.sh").read_text(encoding="utf-8")
_DAEMON_START_SECONDS = 60
# A user who has set DOCKER_HOST means that engine, and not another in its place.
_IS_THERE = {
    "docker": "command -v docker",
    "podman": '{ [ -z "$DOCKER_HOST" ] || ! command -v docker >/dev/null; } && command -v podman',
}
_MISSING = ("manifest unknown", "not found", "name unknown")
_DENIED = ("denied", "unauthorized", "no basic auth", "forbidden")


class NoEngine(NoVerdict):
    """A host has neither Docker nor podman."""


@dataclass(frozen=True)
class RegistryLogin:
    """What `docker login` takes."""

    registry: str
    user: str
    password: str = field(repr=False)


class Healthcheck(NamedTuple):
    """An image's HEALTHCHECK. Its times are in seconds."""

    command: tuple[str, ...]
    timeout: float
    patience: float  # for how long an engine lets it fail before the container is unhealthy

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Healthcheck | None:
        """The one in an image's `config`, with Docker's defaults. None if there is none, or it is turned off."""
        declared = config.get("Healthcheck") or {}
        kind, *words = declared.get("Test") or ["NONE"]
        if kind == "NONE":
            return None
        if kind == "CMD-SHELL":
            words = [*(config.get("Shell") or ["/bin/sh", "-c"]), *words]

        def seconds(key: str, default: float) -> float:
            return float(declared.get(key) or 0) / 1e9 or default

        patience = seconds("StartPeriod", 0) + (declared.get("Retries") or 3) * seconds("Interval", 30)
        return cls(tuple(words), seconds("Timeout", 30), patience)


class StoredImage(NamedTuple):
    """An image that an engine has."""

    id: str
    digest: str  # the registry's, or the id for an image that has never been in one
    pushed: bool = True
    arch: str | None = None
    variables: tuple[str, ...] = ()  # NAME=VALUE
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()  # its default arguments
    working_folder: str = "/"
    configuration: str | None = None  # the JSON that it was made from, if no engine has it
    image_id: str | None = None  # an engine's id for it here, which `id` need not be on another host
    contents: ImageContents = ImageContents()  # as far as its configuration tells
    healthcheck: Healthcheck | None = None
    stop_signal: str | None = None  # if its STOPSIGNAL names one
    volumes: tuple[str, ...] = ()  # the folders that its VOLUME names
    created: str | None = None  # as its configuration has the time

    @classmethod
    def from_configuration(cls, uri: str, configuration: Mapping[str, Any]) -> StoredImage:
        """An image that no engine has, from the JSON that a registry keeps beside its layers."""
        config = configuration.get("config") or {}
        arch = configuration.get("architecture", "").replace("amd64", "x86_64")
        variables, entrypoint, command = (tuple(config.get(key) or ()) for key in ("Env", "Entrypoint", "Cmd"))
        digest, folder = uri.partition("@")[2], config.get("WorkingDir") or "/"
        contents = _contents(config, configuration.get("size"), "compressed")
        image = cls(uri, digest, True, arch or None, variables, entrypoint, command, folder)
        return image._replace(
            configuration=json.dumps(configuration),
            contents=contents,
            healthcheck=Healthcheck.of(config),
            created=configuration.get("created"),
            volumes=tuple(config.get("Volumes") or ()),
        )

    def is_newer_than(self, other: StoredImage) -> bool:
        if not (self.created and other.created):
            return False
        return isoparse(self.created) > isoparse(other.created)

    def with_size(self, size: int, kind: str) -> StoredImage:
        return self._replace(contents=replace(self.contents, size=size, size_kind=kind))


def _contents(config: Mapping[str, Any], size: int | None, size_kind: str) -> ImageContents:
    variables = config.get("Env") or ()
    labels = {}
    for name, value in sorted((config.get("Labels") or {}).items()):
        labels[name] = shown_label(name, value or "", variables)
    return ImageContents(
        size=size,
        size_kind=size_kind if size else None,
        user=config.get("User") or "",
        entrypoint=shown_command(config.get("Entrypoint") or (), variables),
        command=shown_command(config.get("Cmd") or (), variables),
        ports=tuple(sorted(config.get("ExposedPorts") or ())),
        labels=labels,
        variables=tuple(sorted({variable.partition("=")[0] for variable in variables})),
    )


@dataclass(frozen=True)
class Engine:
    """The container engine of one host."""

    host: Host
    program: str
    sudo: bool = False

    @classmethod
    def on(cls, host: Host, cancel: CancelToken, *, just_booted: bool = False) -> Engine:
        """The first engine that answers. On a host that has just booted, it gets time to start."""
        engines = [cls(host, "docker"), cls(host, "podman")]
        if just_booted:
            engines.append(cls(host, "docker", sudo=True))
        for _ in polls(_DAEMON_START_SECONDS if just_booted else 0, cancel, longest_pause=0.25):
            complaints = []
            for engine in engines:
                reply = host.run(f"{_IS_THERE[engine.program]} || exit 127; {engine.line('ps', '-q')}", cancel=cancel)
                if not reply.code:
                    return engine
                if reply.output:
                    complaints.append(explain(reply.errors))
            if not complaints:
                remedy = "Choose an --ami that has Docker." if just_booted else "Install one of them."
                raise NoEngine(f"There is neither Docker nor podman on {host.name}. {remedy}")
        raise NoVerdict(f"The container engine on {host.name} does not answer: {complaints[0]} Start it.")

    @property
    def _sudo(self) -> list[str]:
        return ["sudo", "-n"] if self.sudo else []

    def line(self, *arguments: str) -> str:
        """The engine's command with these arguments, quoted for a shell."""
        return shlex.join([*self._sudo, self.program, *arguments])

    def find(self, uri: str, cancel: CancelToken) -> StoredImage | None:
        """The image, if the engine has it already."""
        reply = self.host.run(self.line("image", "inspect", uri), cancel=cancel)
        if reply.code:
            return None
        details = json.loads(reply.output)[0]
        known = [name.split("@") for name in details.get("RepoDigests") or []]
        wanted = Reference.parse(uri).repository_name
        own = [digest for repository, digest in known if Reference.parse(repository).repository_name == wanted]
        identifier = "sha256:" + details["Id"].removeprefix("sha256:")
        digest = next(iter(own or [digest for _, digest in known]), identifier)
        config = details.get("Config") or {}
        variables, entrypoint, command = (tuple(config.get(key) or ()) for key in ("Env", "Entrypoint", "Cmd"))
        arch = details.get("Architecture")
        # Docker's containerd store gives the size of the layers as they were sent, which is usually compressed.
        is_in_containerd = "Descriptor" in details or (details.get("GraphDriver") or {}).get("Name") == "overlayfs"
        contents = _contents(config, details.get("Size"), "containerd" if is_in_containerd else "unpacked")
        image = StoredImage(identifier, digest, bool(own), arch, variables, entrypoint, command, image_id=identifier)
        healthcheck = Healthcheck.of(config) or Healthcheck.of(details)  # podman has it beside the config
        return image._replace(
            working_folder=config.get("WorkingDir") or "/",
            contents=contents,
            healthcheck=healthcheck,
            stop_signal=config.get("StopSignal"),
            created=details.get("Created"),
            volumes=tuple(config.get("Volumes") or ()),
        )

    def tags(self, uri: str, cancel: CancelToken) -> list[str]:
        """The tags under which the engine has images of this one's repository."""
        listing = self.line("images", "--format={{.Tag}}", without_tag(uri))
        return [tag for tag in self.host.run(listing, cancel=cancel).output.split() if tag != "<none>"]

    def pull(self, uri: str, login: RegistryLogin | None, private: str, cancel: CancelToken) -> StoredImage:
        """A login is stored below the folder `private` for the length of the pull, and nowhere else."""
        script = self._logged_in_pull(uri, login, private) if login else self.line("pull", "-q", uri)
        reply = self.host.run(script, login.password.encode() if login else b"", cancel)
        if not reply.code and (stored := self.find(uri, cancel)):
            return stored
        raise NoVerdict(_why_not_pulled(uri, reply.errors))

    def _logged_in_pull(self, uri: str, login: RegistryLogin, private: str) -> str:
        arguments = [private, login.registry, login.user, uri, self.program, *self._sudo]
        return f"set -- {shlex.join(arguments)}\n{_PULL_SCRIPT}"


def _why_not_pulled(uri: str, output: str) -> str:
    said = explain(output)
    if disk_is_full(output):
        return f"There is no room for {uri}: {said}"
    if "toomanyrequests" in output.lower():
        return (
            f"The registry limits how often it is pulled from, and refused {uri}: {said} "
            "Log in here with `docker login`, which raises Docker Hub's limit, or try again later."
        )
    if any(sign in output.lower() for sign in _DENIED):
        return (
            f"The registry denied the pull of {uri}: {said} Check the name, and that your credentials may read it "
            "(`docker login`; for ECR, ecr:BatchGetImage and ecr:GetDownloadUrlForLayer). "
            "An expired login is refused even for a public image."
        )
    if any(sign in output.lower() for sign in _MISSING):
        return f"{missing_image(uri)} The engine said: {said}"
    return f"Could not pull {uri}: {said} Check that the host reaches the registry, or set --registry-mirror."


def missing_image(uri: str) -> str:
    return f"The image {uri} does not exist. Check its tag and region, or name another with --image."
