"""What `doctor` looks at in SageMaker. Every request here only reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.runners.aws.client import Aws, translate_errors
from dlmatrix.runners.config.settings import SageMakerSettings
from dlmatrix.runners.executor.runner import DoctorCheck
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.sagemaker.api import Api
from dlmatrix.runners.sagemaker.prerequisites import PrerequisiteFinder


@dataclass(frozen=True)
class Doctor:
    """Looks at what a run on SageMaker would need."""

    aws: Aws
    settings: SageMakerSettings
    finder: PrerequisiteFinder

    def checks(self, regions: Sequence[str], plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        yield DoctorCheck("credentials", lambda: self.aws.caller.owner, vital=True)
        yield DoctorCheck("role", self._role)
        images = list(dict.fromkeys(allocation.image for allocation in plan.allocations))
        if not every_cell:
            images = images[-1:]  # the newest stands for the rest
        for region in regions:
            yield DoctorCheck(f"SageMaker in {region}", partial(self._service, region))
            yield DoctorCheck(f"bucket in {region}", partial(self._bucket, region))
            for image in images:
                yield DoctorCheck(f"{image} in {region}", partial(self._image, region, image))

    def _role(self) -> str:
        with translate_errors():
            return self.finder.role()

    def _service(self, region: str) -> str:
        with translate_errors():
            Api(self.aws, region).call("list_training_jobs", MaxResults=1)
        return "answers; its quotas are by instance type, and show only when a job is refused"

    def _bucket(self, region: str) -> str:
        with translate_errors():
            bucket = self.finder.bucket(region)
            if bucket.exists():
                return bucket.name
        return f"{bucket.name} would be created"

    def _image(self, region: str, image: Image) -> str:
        uri = required_uri(image, self.settings, region)
        return self.finder.digest(region, uri) or "ECR would not say whether it exists"
