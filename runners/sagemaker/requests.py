"""One job as we put it to SageMaker in one region, and every request that it takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from dlmatrix.matrix.planning.hardware import InstanceType
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.config.settings import SageMakerSettings
from dlmatrix.runners.executor.script_mode.channels import CHANNEL_NAMES, channels
from dlmatrix.runners.executor.script_mode.source import GROUP, hosting_variables, hyperparameters
from dlmatrix.runners.sagemaker.plan import most_training_seconds
from dlmatrix.runners.sagemaker.prerequisites import Prerequisites
from dlmatrix.runners.sagemaker.s3 import Folder
from dlmatrix.runners.snapshot import Snapshot

SOURCE = "sourcedir.tar.gz"
_VOLUME_GIB = 30


@dataclass(frozen=True)
class JobRequests:
    """Builds the arguments of each Create call for one attempt."""

    name: str  # of the job, the model, the endpoint and the folder alike
    job: Job
    type: InstanceType
    prerequisites: Prerequisites
    tags: Mapping[str, str]
    settings: SageMakerSettings

    @property
    def folder(self) -> Folder:
        return Folder(self.prerequisites.bucket, self.name)

    @property
    def model_path(self) -> str:
        return f"results/{self.name}/output/model.tar.gz"

    def data(self, snapshot: Snapshot) -> dict[str, bytes]:
        data = channels(snapshot.input_folder("mnist"))
        return {f"data/{channel}/{name}": file for channel in data for name, file in data[channel].items()}

    def training_job(self) -> dict[str, object]:
        instances: dict[str, object] = {"InstanceType": self.type.name, "InstanceCount": self.job.check.hosts}
        grouped = self.job.check.launcher == "train-group"
        if grouped:
            instances = {"InstanceGroups": [{"InstanceGroupName": GROUP, **instances}]}
        return {
            "TrainingJobName": self.name,
            "RoleArn": self.prerequisites.role,
            "AlgorithmSpecification": {"TrainingImage": self.prerequisites.uri, "TrainingInputMode": "File"},
            "HyperParameters": hyperparameters(self.job, self.folder.uri(SOURCE), self.name, self.prerequisites.region),
            "InputDataConfig": [self._channel(name, grouped) for name in CHANNEL_NAMES],
            "OutputDataConfig": {"S3OutputPath": self.folder.uri("results")},
            "ResourceConfig": {**instances, "VolumeSizeInGB": self.settings.volume_size or _VOLUME_GIB},
            "StoppingCondition": {"MaxRuntimeInSeconds": most_training_seconds(self.job)},
            "ProfilerConfig": {"DisableProfiler": True},
            **self._tags,
        }

    def model(self) -> dict[str, object]:
        container = {
            "Image": self.prerequisites.uri,
            "ModelDataUrl": self.folder.uri(self.model_path),
            "Environment": hosting_variables(self.folder.uri(SOURCE), self.prerequisites.region),
        }
        return {
            "ModelName": self.name,
            "ExecutionRoleArn": self.prerequisites.role,
            "PrimaryContainer": container,
            **self._tags,
        }

    def endpoint_config(self) -> dict[str, object]:
        variant = {"VariantName": "only", "ModelName": self.name, "InstanceType": self.type.name}
        variants = [{**variant, "InitialInstanceCount": 1}]
        return {"EndpointConfigName": self.name, "ProductionVariants": variants, **self._tags}

    def endpoint(self) -> dict[str, object]:
        return {"EndpointName": self.name, "EndpointConfigName": self.name, **self._tags}

    def _channel(self, name: str, grouped: bool) -> dict[str, object]:
        source: dict[str, object] = {
            "S3DataType": "S3Prefix",
            "S3Uri": self.folder.uri(f"data/{name}/"),
            "S3DataDistributionType": "FullyReplicated",
        }
        if grouped:
            source["InstanceGroupNames"] = [GROUP]
        return {"ChannelName": name, "DataSource": {"S3DataSource": source}}

    @property
    def _tags(self) -> dict[str, object]:
        return {"Tags": [{"Key": key, "Value": value} for key, value in self.tags.items()]}
