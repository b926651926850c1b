"""Reads what `docker save` or `podman save` prints, once and in order, and writes nothing to the disk."""

import gzip
import json
import posixpath
import shutil
import subprocess
import tarfile
import threading
import zlib
from contextlib import contextmanager, suppress
from typing import IO, Any, Dict, Iterator, List, cast

from . import findings
from .findings import Layer, Report

_BUFFER_BYTES = 2**16
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_MOST_JSON_BYTES = 2**26
_DELETED, _EMPTIED = ".wh.", ".wh..wh..opq"
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error)


class Unreadable(Exception):
    """Some of the image could not be read."""


class _SavedImage:
    """The members of the archive. Only `manifest.json`, which may come last, says which of them are layers."""

    def __init__(self) -> None:
        self._layers: Dict[str, Layer] = {}
        self._documents: Dict[str, bytes] = {}
        self._links: Dict[str, str] = {}  # a layer that the image has twice is stored once
        self._problems: Dict[str, str] = {}

    def read(self, stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER_BYTES) as archive:
            for member in _members(archive):
                name = posixpath.normpath(member.name)
                if member.issym():
                    self._links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), member.linkname))
                elif member.isfile():
                    self._add(name, member.size, archive.extractfile(member))

    def _add(self, name: str, size: int, file: Any) -> None:
        start = file.peek(512)
        if start.lstrip().startswith((b"{", b"[")) and b"\0" not in start[:512] and size <= _MOST_JSON_BYTES:
            self._documents[name] = file.read()
            return
        try:
            with _unpacked(file, start) as tar:
                self._layers[name] = read_layer(tar) if size else Layer()
        except (Unreadable, *_DAMAGE) as problem:
            self._problems[name] = str(problem)

    def document(self, name: str) -> Any:
        try:
            return json.loads(self._documents[posixpath.normpath(name)].decode("utf-8", "replace"))
        except (KeyError, ValueError):
            raise Unreadable(f"the saved image has no readable {name}") from None

    def layer(self, name: str, number: int) -> Layer:
        name = posixpath.normpath(name)
        name = self._links.get(name, name)
        if name not in self._layers:
            raise Unreadable(f"layer {number}: {self._problems.get(name, 'the saved image lacks it')}")
        return self._layers[name]


def read_saved_image(stream: IO[bytes]) -> Report:
    """The report on every layer, and on the configuration. Raises Unreadable unless all of those were read."""
    saved = _SavedImage()
    try:
        saved.read(stream)
    except _DAMAGE as problem:
        raise Unreadable(f"the saved image is not whole ({problem})") from None
    found: List[findings.Finding] = []
    read: List[Layer] = []
    for manifest in saved.document("manifest.json") or ():
        configuration = saved.document(manifest["Config"])
        layers = [saved.layer(name, number) for number, name in enumerate(manifest["Layers"] or (), 1)]
        if len(layers) != len(configuration["rootfs"]["diff_ids"]):
            raise Unreadable("the saved image does not have the layers that its configuration lists")
        found += findings.in_layers(layers, configuration.get("history") or ())
        found += findings.in_configuration(configuration)
        read += layers
    if not read:
        raise Unreadable("the saved image has no layers")
    files = sum(layer.files for layer in read)
    seen = f"Looked at {files:,} files in {len(read)} layer(s), and at the variables, labels and build history."
    return Report(found, seen, findings.files_cut_short(read))


def read_layer(tar: IO[bytes]) -> Layer:
    """What is found in the files of one plain tar."""
    layer = Layer()
    with tarfile.open(fileobj=tar, mode="r|", bufsize=_BUFFER_BYTES) as archive:
        for member in _members(archive):
            path = posixpath.normpath("/" + member.name.lstrip("/"))
            folder, name = posixpath.split(path)
            if name == _EMPTIED:
                layer.note_deleted(folder)
            elif name.startswith(_DELETED):
                layer.note_deleted(posixpath.join(folder, name[len(_DELETED) :]))
            elif member.isfile():
                layer.add(path, cast(IO[bytes], archive.extractfile(member)))
    return layer


def _members(archive: Any) -> Iterator[tarfile.TarInfo]:
    """Each member in turn, with none kept in memory."""
    for member in archive:
        yield member
        archive.members.clear()
    # tarfile takes a damaged header for the end.
    for rest in iter(lambda: archive.fileobj.read(_BUFFER_BYTES), b""):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("a header is damaged")


@contextmanager
def _unpacked(file: IO[bytes], start: bytes) -> Iterator[IO[bytes]]:
    """A layer as a plain tar. With containerd's store, Docker saves layers as their registry had them."""
    if start.startswith(_GZIP):
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
    elif start.startswith(_ZSTD):
        with _through_zstd(file) as tar:
            yield tar
    else:
        yield file


@contextmanager
def _through_zstd(file: IO[bytes]) -> Iterator[IO[bytes]]:
    if not shutil.which("zstd"):
        raise Unreadable("it is packed with zstd, so install that program on the host")
    process: Any = subprocess.Popen(["zstd", "-dcq"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def feed() -> None:
        with suppress(*_DAMAGE), process.stdin:  # zstd's exit code tells
            shutil.copyfileobj(file, process.stdin)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield process.stdout
    finally:
        process.stdout.close()
        feeder.join()
        code = process.wait()
    if code:
        raise Unreadable("zstd could not unpack it")
