"""awsio's datasets return exactly the objects that were stored, with and without loader workers."""

import contextlib
import hashlib
import os
import uuid
from typing import Any, Dict, Iterator

import boto3
import numpy as np
import torch
from awsio.python.lib.io.s3.s3dataset import S3Dataset, S3IterableDataset

from container_tests.common.verdict import require_equal
from container_tests.pytorch.support import devices

BUCKET = os.environ.get("DLMATRIX_JOB_BUCKET")
ENDPOINT = os.environ.get("DLMATRIX_JOB_S3_ENDPOINT")


@contextlib.contextmanager
def bucket_to_use(s3: Any) -> Iterator[str]:
    """The user's bucket, or else a short-lived one on their endpoint."""
    if BUCKET:
        yield BUCKET
        return
    name = f"dlmatrix-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    try:
        yield name
    finally:
        s3.delete_bucket(Bucket=name)


@contextlib.contextmanager
def stored(s3: Any, bucket: str, objects: Dict[str, bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as clean_up:
        for key, body in objects.items():
            s3.put_object(Bucket=bucket, Key=key, Body=body)
            clean_up.callback(s3.delete_object, Bucket=bucket, Key=key)
        yield


def point_awsio_at(s3: Any, bucket: str) -> None:
    """awsio is set up through the environment, and assumes us-west-2."""
    region = s3.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    os.environ["AWS_REGION"] = region or s3.meta.region_name
    if ENDPOINT:
        os.environ["S3_ENDPOINT_URL"] = ENDPOINT


def summary(url: str, body: bytes) -> str:
    return f"{url.rpartition('/')[2]} {hashlib.sha256(body).hexdigest()[:12]}"


def check_datasets(folder_url: str, objects: Dict[str, bytes]) -> None:
    expected = sorted(summary(key, body) for key, body in objects.items())
    for dataset in (S3Dataset, S3IterableDataset):
        for workers in (0, 2):
            loader = torch.utils.data.DataLoader(
                dataset(folder_url), batch_size=None, collate_fn=tuple, num_workers=workers
            )
            actual = sorted(summary(url, body) for url, body in loader)
            require_equal(f"the objects from {dataset.__name__} with {workers} workers", actual, expected)


def main() -> None:
    devices.acquire()
    folder = f"dlmatrix/s3-plugin/{uuid.uuid4().hex}/"
    random = np.random.RandomState(0)
    objects = {f"{folder}{index}.bin": random.bytes(10**index) for index in range(6)}

    s3 = boto3.client("s3", endpoint_url=ENDPOINT, region_name="us-east-1")
    with bucket_to_use(s3) as bucket, stored(s3, bucket, objects):
        point_awsio_at(s3, bucket)
        check_datasets(f"s3://{bucket}/{folder}", objects)


if __name__ == "__main__":
    main()
