"""What every part of one session shares."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from runners.invocation import Invocation
from runners.progress import Progress
from runners.secrets import Secrets
from runners.settings import Settings
from runners.stop import Stop


@dataclass(frozen=True)
class Context:
    invocation: Invocation
    secrets: Secrets
    progress: Progress
    stop: Stop = field(default_factory=Stop)

    @classmethod
    def of(cls, invocation: Invocation) -> Context:
        secrets = Secrets(os.environ)
        secrets.add_urls(invocation.settings.package_index or "")
        return cls(invocation, secrets, Progress(secrets))

    @property
    def settings(self) -> Settings:
        return self.invocation.settings
