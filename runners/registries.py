"""What we can learn from an image's registry, and how a host logs in to it."""

from __future__ import annotations

import time
from functools import cached_property
from typing import TYPE_CHECKING

from matrix.registry import EcrImage
from runners.choose import aws_credentials_source
from runners.context import Context
from runners.errors import NoVerdict
from runners.memo import Memo
from runners.runner import configured_region
from runners.runtimes.engine import RegistryLogin

if TYPE_CHECKING:
    from runners.aws import Aws

_TOKEN_REUSE_SECONDS = 3600  # ECR's last for 12 hours


class Registries:
    def __init__(self, context: Context, aws: Aws | None = None) -> None:
        """Without `aws`, the hosts are the user's own and may well be logged in already."""
        self._context = context
        self._given_aws = aws
        self._memo = Memo()

    def login(self, uri: str) -> RegistryLogin | None:
        if not ((image := EcrImage.parse(uri)) and (aws := self._aws)):
            return None
        from runners.ecr import ecr_login

        try:
            hour = time.monotonic() // _TOKEN_REUSE_SECONDS
            return self._memo((image.host, hour), lambda: ecr_login(aws, image, self._context.secrets))
        except NoVerdict as problem:
            if self._given_aws:
                raise
            self._context.progress.say(f"Pulling without an ECR login. {problem}")
            return None

    def digest(self, uri: str) -> str | None:
        """Raises NoVerdict if the image does not exist. None where the registry will not say."""
        if not ((image := EcrImage.parse(uri)) and (aws := self._aws)):
            return None
        from runners.ecr import ecr_digest

        # Whatever is wrong with the login is best found out before a host is paid for.
        self.login(uri)
        return self._memo(uri, lambda: ecr_digest(aws, image, uri))

    @cached_property
    def _aws(self) -> Aws | None:
        if self._given_aws or not aws_credentials_source():
            return self._given_aws
        from runners.aws import Aws

        return Aws(self._context, configured_region())
