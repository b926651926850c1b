"""A job's folder in S3. SageMaker does not tag what it writes, so the tags of one object speak for the folder."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import urlencode

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import Aws, error_code
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict

ROOT = "dlmatrix/"
_LABEL = "tags"
_MOST_OBJECT_TAGS = 10


@dataclass(frozen=True)
class Bucket:
    """An S3 bucket, which may not exist yet."""

    aws: Aws
    region: str
    name: str
    owner: str | None = None  # anyone could have taken the default name, so S3 has to confirm whose it is

    @classmethod
    def default(cls, aws: Aws, region: str) -> Bucket:
        """The bucket that SageMaker's own SDK uses, and that its usual roles may read."""
        return cls(aws, region, f"sagemaker-{region}-{aws.caller.account}", aws.caller.account)

    @classmethod
    def named(cls, aws: Aws, name: str, any_region: str) -> Bucket:
        try:
            location = cls(aws, any_region, name).call("get_bucket_location").get("LocationConstraint")
        except ClientError as error:
            if error_code(error) == "NoSuchBucket":
                raise NoVerdict(f"There is no bucket {name}. Create it, or drop --bucket.") from None
            raise
        return cls(aws, {"EU": "eu-west-1"}.get(location, location or "us-east-1"), name)

    def call(self, action: str, **request: object) -> Any:
        send = getattr(self.aws.client("s3", self.region), action)
        return self.aws.with_retries(lambda: send(**self._address, **request), cancel=NEVER)

    def exists(self) -> bool:
        try:
            self.call("list_objects_v2", Prefix=ROOT, MaxKeys=1)
        except ClientError as error:
            if error_code(error) != "NoSuchBucket":
                raise
            return False
        return True

    def create(self, tags: Mapping[str, str]) -> None:
        s3 = self.aws.client("s3", self.region)
        where = {}
        if self.region != "us-east-1":
            where = {"CreateBucketConfiguration": {"LocationConstraint": self.region}}
        try:
            self.aws.with_retries(lambda: s3.create_bucket(Bucket=self.name, **where), also=["OperationAborted"])
        except ClientError as error:
            if error_code(error) != "BucketAlreadyOwnedByYou":
                raise
        self.call(
            "put_bucket_tagging", Tagging={"TagSet": [{"Key": key, "Value": value} for key, value in tags.items()]}
        )

    def folders(self) -> list[Folder]:
        prefixes = self.find("CommonPrefixes[].Prefix", Prefix=ROOT, Delimiter="/")
        return [Folder(self, prefix.removeprefix(ROOT).rstrip("/")) for prefix in prefixes]

    def find(self, expression: str, **request: str) -> list[str]:
        """What a JMESPath expression selects from every page of a listing."""
        paginator = self.aws.client("s3", self.region).get_paginator("list_objects_v2")
        pages = paginator.paginate(**self._address, **request)
        return self.aws.with_retries(lambda: list(filter(None, pages.search(expression))), cancel=NEVER)

    @property
    def _address(self) -> dict[str, str]:
        if self.owner:
            return {"Bucket": self.name, "ExpectedBucketOwner": self.owner}
        return {"Bucket": self.name}


@dataclass(frozen=True)
class Folder:
    """One attempt's objects in a bucket."""

    bucket: Bucket
    name: str

    def uri(self, path: str = "") -> str:
        return f"s3://{self.bucket.name}/{self._key(path)}"

    def put(self, files: Mapping[str, bytes], tags: Mapping[str, str]) -> None:
        ours_first = sorted(tags.items(), key=lambda tag: not tag[0].startswith("dlmatrix:"))
        tagging = urlencode(ours_first[:_MOST_OBJECT_TAGS])
        for path, data in {_LABEL: b"", **files}.items():
            self.bucket.call("put_object", Key=self._key(path), Body=data, Tagging=tagging)

    def get(self, path: str, file: IO[bytes]) -> bool:
        """Copies an object to a file, and says whether it is there."""
        try:
            shutil.copyfileobj(self.bucket.call("get_object", Key=self._key(path))["Body"], file)
        except ClientError as error:
            if error_code(error) != "NoSuchKey":
                raise
            return False
        file.seek(0)
        return True

    def tags(self) -> dict[str, str]:
        try:
            found = self.bucket.call("get_object_tagging", Key=self._key(_LABEL))["TagSet"]
        except ClientError as error:
            if error_code(error) != "NoSuchKey":
                raise
            return {}
        return {tag["Key"]: tag["Value"] for tag in found}

    def remove(self) -> None:
        """Deletes every object. The label goes last, so that a removal which is cut short can be taken up again."""
        keys = self.bucket.find("Contents[].Key", Prefix=self._key(""))
        for key in sorted(keys, key=lambda key: key == self._key(_LABEL)):
            self.bucket.call("delete_object", Key=key)

    def _key(self, path: str) -> str:
        return f"{ROOT}{self.name}/{path}"
