"""What a job needs in place before it is submitted: a role, a bucket and the image, all fit for its region."""

from __future__ import annotations

from dataclasses import dataclass

from botocore.exceptions import ClientError

from dlmatrix.matrix.model.image_uri import EcrImage
from dlmatrix.runners.aws.client import DENIED, Aws, error_code, translate_errors
from dlmatrix.runners.aws.tags import OWNER
from dlmatrix.runners.config.settings import SageMakerSettings
from dlmatrix.runners.images.ecr import ecr_digest
from dlmatrix.runners.sagemaker.s3 import Bucket
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.memo import Memo


@dataclass(frozen=True)
class Prerequisites:
    """The image, the role and the bucket of a job in one region."""

    region: str
    uri: str
    digest: str | None
    role: str
    bucket: Bucket


class PrerequisiteFinder:
    """Looks prerequisites up, and creates the default bucket if it is absent."""

    def __init__(self, aws: Aws, settings: SageMakerSettings, home_region: str) -> None:
        self._aws = aws
        self._settings = settings
        self._home_region = home_region
        self._memo = Memo()

    def prepare(self, region: str, uri: str) -> Prerequisites:
        with translate_errors():
            prerequisites = Prerequisites(region, uri, self.digest(region, uri), self.role(), self.bucket(region))
            self._memo(("created", region), lambda: self._create_if_absent(prerequisites.bucket))
        return prerequisites

    def digest(self, region: str, uri: str) -> str | None:
        """The digest that an image's name has at this moment, if ECR will say."""
        image = EcrImage.parse(uri)
        if not image or image.region != region:
            raise NoVerdict(f"SageMaker in {region} pulls only from ECR in {region}. Push {uri} there.")
        return ecr_digest(self._aws, image, uri)

    def role(self) -> str:
        role = self._settings.role
        if role.startswith("arn:"):
            return role
        return self._memo("role", lambda: self._look_up(role))

    def bucket(self, region: str) -> Bucket:
        """The bucket for a region's jobs. A job's data has to be in its region, so --bucket serves only its own."""
        if name := self._settings.bucket:
            own = self._memo("bucket", lambda: Bucket.named(self._aws, name, self._home_region))
            if own.region == region:
                return own
        return Bucket.default(self._aws, region)

    def _create_if_absent(self, bucket: Bucket) -> None:
        if not bucket.exists():
            bucket.create({**dict(self._settings.tag), OWNER: self._aws.caller.owner})

    def _look_up(self, name: str) -> str:
        iam = self._aws.client("iam", self._home_region)
        try:
            return str(self._aws.with_retries(lambda: iam.get_role(RoleName=name))["Role"]["Arn"])
        except ClientError as error:
            if error_code(error) == "NoSuchEntity":
                raise NoVerdict(
                    f"There is no IAM role {name}. Name one that SageMaker may assume, with --role."
                ) from None
            if error_code(error) in DENIED:
                raise NoVerdict(f"IAM denies looking up the role {name}. Give --role its whole ARN.") from None
            raise
