"""Logging in to ECR, and asking it about an image."""

from __future__ import annotations

import base64

from dlmatrix.matrix.model.image_uri import EcrImage
from dlmatrix.runners.aws.client import AWS_ERRORS, Aws, error_code, translate_errors
from dlmatrix.runners.images.engine import RegistryLogin, missing_image
from dlmatrix.runners.images.registry_client import MANIFEST_TYPES
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.redaction import Redactor


def ecr_login(aws: Aws, image: EcrImage, secrets: Redactor) -> RegistryLogin:
    """The token comes from the image's region, and is for the image's registry rather than our own."""
    with translate_errors():
        reply = aws.with_retries(aws.client("ecr", image.region).get_authorization_token)
    token = reply["authorizationData"][0]["authorizationToken"]
    user, _, password = base64.b64decode(token).decode().partition(":")
    secrets.add(token)
    secrets.add(password)
    return RegistryLogin(image.host, user, password)


def ecr_digest(aws: Aws, image: EcrImage, uri: str) -> str | None:
    """Raises if the image is known not to exist. None if ECR will not say, which leaves it to the pull."""
    wanted = {"imageDigest": image.digest} if image.digest else {"imageTag": image.tag or "latest"}
    ecr = aws.client("ecr", image.region)
    try:
        reply = aws.with_retries(
            lambda: ecr.batch_get_image(
                registryId=image.account,
                repositoryName=image.repository,
                imageIds=[wanted],
                acceptedMediaTypes=MANIFEST_TYPES,
            )
        )
    except AWS_ERRORS as error:
        if error_code(error) == "RepositoryNotFoundException":
            raise NoVerdict(missing_image(uri)) from None
        return None
    if any(failure.get("failureCode") == "ImageNotFound" for failure in reply.get("failures", [])):
        raise NoVerdict(missing_image(uri))
    return next((str(image["imageId"]["imageDigest"]) for image in reply["images"]), None)


def ecr_tags(aws: Aws, image: EcrImage) -> list[str]:
    """Every tag of the image's repository."""
    paginator = aws.client("ecr", image.region).get_paginator("list_images")
    pages = paginator.paginate(registryId=image.account, repositoryName=image.repository)
    with translate_errors():
        listed = aws.with_retries(pages.build_full_result)["imageIds"]
    return [entry["imageTag"] for entry in listed if "imageTag" in entry]
