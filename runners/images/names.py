"""The name to pull a cell's image by. That of a published image depends on the region."""

from __future__ import annotations

from dlmatrix.matrix.model.image import Image
from dlmatrix.runners.aws.config import DEFAULT_REGION, regions
from dlmatrix.runners.config.settings import ImageSettings
from dlmatrix.runners.support.errors import NoVerdict


def image_uri(image: Image, settings: ImageSettings, region: str | None = None) -> str | None:
    """The image's name in `region`. With none, the host is not in AWS, and any region that has the image will do."""
    if settings.image or not image.registry:
        return settings.image or image.uri
    if region is None:
        region = regions(settings)[0]
        if not settings.region and region not in image.registry.accounts:
            region = DEFAULT_REGION
    return image.uri_in(region, settings.registry_mirror)


def required_uri(image: Image, settings: ImageSettings, region: str | None = None) -> str:
    if uri := image_uri(image, settings, region):
        return uri
    raise NoVerdict(f"{image} has no container image. Give it a uri or wheels, or use --image or --python.")
