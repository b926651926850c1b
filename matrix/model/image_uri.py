"""The names of images, and the registries of the published ones."""

from __future__ import annotations

import re
from collections.abc import Mapping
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


def same_name(one: str, other: str) -> bool:
    """Whether two names mean one image. AWS serves each of its own from every region."""
    if published_by_aws(one) and published_by_aws(other):
        return one.partition("/")[2] == other.partition("/")[2]
    return one == other


def without_tag(uri: str) -> str:
    """An image's name as it was written, less its tag and its digest."""
    return re.sub(r"(:[^/@]+)?(@.+)?$", "", uri, count=1)
