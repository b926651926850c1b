"""The names of images, and the registries of the published ones."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.tsv import read_table

_ECR_URI = (
    r"(?P<host>(?P<account>\d{12})\.dkr\.ecr(-fips)?\.(?P<region>[a-z0-9-]+)\.[a-z0-9.]+)"
    r"/(?P<repository>[^:@]+)(:(?P<tag>[^@]+))?(@(?P<digest>.+))?"
)
DOCKER_HUB = "docker.io"
_REGISTRIES = Path(__file__).parents[1] / "catalog" / "registries.tsv"


class Reference(NamedTuple):
    """An image's name in any registry, with Docker's defaults filled in."""

    host: str
    repository: str
    version: str  # a digest, or else a tag

    @classmethod
    def parse(cls, uri: str) -> Reference:
        name, _, digest = uri.partition("@")
        host, slash, path = name.partition("/")
        if not (slash and re.search(r"[.:]|^localhost$", host)):
            host, path = DOCKER_HUB, name
        repository, _, tag = path.partition(":")
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, digest or tag or "latest")

    @property
    def repository_name(self) -> str:
        return f"{self.host}/{self.repository}"


class PlatformImage(NamedTuple):
    """The image that a name has for one platform."""

    platform: str | None
    digest: str
    id: str  # the digest of its configuration


class NamedImage(NamedTuple):
    """What an image's name means now."""

    digest: str
    platforms: tuple[PlatformImage, ...] = ()  # none where the registry will not say
    is_pushed: bool = True

    def find(self, digests: Collection[str | None], platform: str | None) -> PlatformImage | None:
        """The part of it that is known by one of these digests or ids, on this platform."""
        for image in self.platforms or [PlatformImage(platform, self.digest, self.digest)]:
            is_chosen = self.digest in digests and (platform == image.platform or len(self.platforms) == 1)
            if is_chosen or image.digest in digests or image.id in digests:
                return image
        return None


class EcrImage(NamedTuple):
    """An image's name in a private ECR registry."""

    host: str
    account: str
    region: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, uri: str) -> EcrImage | None:
        """None for an image that lives anywhere but in a private ECR registry."""
        match = re.fullmatch(_ECR_URI, uri)
        return cls(**match.groupdict()) if match else None


class Registry(NamedTuple):
    """Where one family of images is published. Each region has an account of its own, in `registries.tsv`."""

    name: str  # for messages
    key: str  # in the table

    @property
    def accounts(self) -> Mapping[str, str]:
        """By region."""
        return {row["region"]: row["account"] for row in _rows() if row["registry"] == self.key}

    def host(self, region: str) -> str:
        for row in _rows():
            if (row["registry"], row["region"]) == (self.key, region):
                return f"{row['account']}.dkr.ecr.{region}.{row['domain']}"
        raise UsageError(
            f"{self.name} are not published in {region}.{did_you_mean(region, self.accounts)} "
            "Choose another --region, or give --image or --registry-mirror."
        )


DEEP_LEARNING_CONTAINERS = Registry("AWS's Deep Learning Containers", "deep-learning-containers")
SAGEMAKER_CHAINER = Registry("SageMaker's Chainer images", "sagemaker-chainer")


@cache
def _rows() -> list[dict[str, str]]:
    return read_table(_REGISTRIES)


@cache
def published_by_aws(uri: str) -> bool:
    if ecr := EcrImage.parse(uri):
        return any((row["region"], row["account"]) == (ecr.region, ecr.account) for row in _rows())
    return uri.startswith("public.ecr.aws/deep-learning-containers/")


@cache
def common_name(uri: str) -> str:
    """The same for every name that means one image. AWS serves each of its own from every region."""
    if published_by_aws(uri):
        return f"aws/{uri.partition('/')[2]}"
    return "{}/{}:{}".format(*Reference.parse(uri))


def same_name(one: str, other: str) -> bool:
    return common_name(one) == common_name(other)


def platform_of(architecture: str | None) -> str | None:
    """A CPU's architecture as registries name it, such as linux/amd64."""
    if not architecture:
        return None
    return "linux/" + architecture.replace("x86_64", "amd64").replace("aarch64", "arm64")


def without_tag(uri: str) -> str:
    """An image's name as it was written, less its tag and its digest."""
    return re.sub(r"(:[^/@]+)?(@.+)?$", "", uri, count=1)
