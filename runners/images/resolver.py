"""Where an image is to be had, what can be known of it beforehand, and how a host logs in to pull it."""

from __future__ import annotations

import tempfile
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image_uri import EcrImage, NamedImage, PlatformImage, Reference, platform_of, without_tag
from dlmatrix.runners.aws.config import aws_credentials_source, configured_region
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.images.docker_login import stored_login
from dlmatrix.runners.images.engine import Engine, RegistryLogin, StoredImage
from dlmatrix.runners.images.registry_client import RegistryApi
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.memo import Memo
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

if TYPE_CHECKING:
    from dlmatrix.runners.aws.client import Aws

_TOKEN_REUSE_SECONDS = 3600  # ECR's last for 12 hours
_STORED_REUSE_SECONDS = 300  # Google's credential helpers give a token of an hour at most


class ImageResolver:
    """Answers questions about images, and asks each registry or engine only once."""

    def __init__(self, progress: Progress, redactor: Redactor, cancel: CancelToken, aws: Aws | None = None) -> None:
        """Without `aws`, the hosts are the user's own and may well be logged in already."""
        self.progress = progress
        self._redactor = redactor
        self._cancel = cancel
        self._given_aws = aws
        self._memo = Memo()

    def login(self, uri: str) -> RegistryLogin | None:
        if (image := EcrImage.parse(uri)) and (aws := self._aws):
            from dlmatrix.runners.images.ecr import ecr_login

            try:
                hour = time.monotonic() // _TOKEN_REUSE_SECONDS
                return self._memo((image.host, hour), lambda: ecr_login(aws, image, self._redactor))
            except NoVerdict as problem:
                if self._given_aws:
                    raise
                self.progress.say(f"Got no ECR login. {problem}")
        host = Reference.parse(uri).host
        period = time.monotonic() // _STORED_REUSE_SECONDS
        return self._memo(("stored", host, period), lambda: stored_login(host, self._redactor))

    def digest(self, uri: str) -> str | None:
        """Raises NoVerdict if the image does not exist. None where the registry will not say."""
        if image := self.unpushed(uri):
            return image.digest
        return self._published_digest(uri)

    def named(self, uri: str) -> NamedImage | None:
        """What a name means now. None where the registry will not say. Raises NoVerdict if there is no such image."""
        if image := self.unpushed(uri):
            return NamedImage(image.id, (PlatformImage(platform_of(image.arch), image.id, image.id),), is_pushed=False)
        if not (digest := self._published_digest(uri)):
            return None
        return NamedImage(
            digest, self._memo(("platforms", uri), lambda: RegistryApi(uri, self.login(uri)).platforms(digest))
        )

    def published_digest(self, uri: str) -> str | None:
        """As `digest`, for hosts that can only pull."""
        if self.unpushed(uri):
            raise NoVerdict(f"{uri} was built on this machine, and a cluster can only pull. Push it to a registry.")
        return self._published_digest(uri) or uri.partition("@")[2] or None

    def described(self, uri: str) -> StoredImage | None:
        """The image as its registry describes it, if that is within this machine's reach."""
        configuration = self._memo(("configuration", uri), RegistryApi(uri, self.login(uri)).configuration)
        return StoredImage.from_configuration(uri, configuration) if configuration else None

    def _published_digest(self, uri: str) -> str | None:
        # Whatever is wrong with the login is best found out before a host is paid for.
        login = self.login(uri)
        if (in_ecr := EcrImage.parse(uri)) and (aws := self._aws):
            from dlmatrix.runners.images.ecr import ecr_digest

            return self._memo(("digest", uri), lambda: ecr_digest(aws, in_ecr, uri))
        return self._memo(("digest", uri), RegistryApi(uri, login).digest)

    def tags(self, uri: str) -> list[str]:
        """The tags of the image's repository, in its registry and on this machine. Raises NoVerdict."""
        here = self.local_engine.tags(uri, self._cancel) if self.local_engine else []
        if self.unpushed(uri):
            return here
        if (in_ecr := EcrImage.parse(uri)) and (aws := self._aws):
            from dlmatrix.runners.images.ecr import ecr_tags

            return [*ecr_tags(aws, in_ecr), *here]
        try:
            return [*RegistryApi(uri, self.login(uri)).tags(), *here]
        except NoVerdict:
            if not self.on_this_machine(uri):
                raise
            return here

    def on_this_machine(self, uri: str) -> StoredImage | None:
        engine = self.local_engine
        return self._memo(("here", uri), lambda: engine.find(uri, self._cancel)) if engine else None

    def unpushed(self, uri: str) -> StoredImage | None:
        """An image that was built on this machine is what its name means, whatever a registry has by that name.

        So is an image that was given a tag here which the registry does not have.
        """
        image = self.on_this_machine(uri)
        if not (image and image.pushed):
            return image
        # Docker's containerd store does not tell what was built here from what was pulled. Only the registry can.
        names = [uri, f"{without_tag(uri)}@{image.digest}"] if image.id == image.digest else [uri]
        try:
            for name in names:
                self._published_digest(name)
        except NoVerdict:
            return image
        self._refuse_a_tag_that_has_moved_here(uri, image)
        return None

    def _refuse_a_tag_that_has_moved_here(self, uri: str, here: StoredImage) -> None:
        """An older copy is only stale. A newer one is about to be pushed, or else the registry has been rolled back."""
        published = self._published_digest(uri)
        if "@" in uri or not published or published == here.digest:
            return
        theirs = self.described(uri)
        if theirs and platform_of(theirs.arch) == platform_of(here.arch) and here.is_newer_than(theirs):
            repository = without_tag(uri)
            raise UsageError(
                f"{uri} is a newer image on this machine than in its registry. Push or pull that tag, or name the one "
                f"that you mean: {repository}@{here.digest} is this machine's, and {repository}@{published} the "
                "registry's."
            )

    def saved(self, image: StoredImage) -> Path:
        """A file for `docker load`, written once however many hosts need it."""

        def save() -> Path:
            assert self.local_engine
            path = Path(self._scratch.name, image.id.partition(":")[2])
            line = self.local_engine.line("save", "-o", str(path), image.id)
            self.local_engine.host.check_output("save the image", line, cancel=self._cancel)
            return path

        return self._memo(("saved", image.id), save)

    @cached_property
    def local_engine(self) -> Engine | None:
        with suppress(NoVerdict):
            return Engine.on(LocalHost(), self._cancel)
        return None

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="dlmatrix-images-")

    @cached_property
    def _aws(self) -> Aws | None:
        if self._given_aws or not aws_credentials_source():
            return self._given_aws
        from dlmatrix.runners.aws.client import Aws

        return Aws(configured_region(), self._redactor, self._cancel)
