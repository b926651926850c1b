"""One request to the API."""

import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Call:
    service: str  # as signed: ec2, ecr, pricing, servicequotas, ssm, sts ...
    action: str
    region: str
    params: dict = field(repr=False)  # as they were given to boto3
    from_product: bool = True  # else from a test, which no fault strikes
    time: float = field(default_factory=time.monotonic)  # of its arrival
    outcome: str | None = None  # "ok" or the error code, once it is carried out
    reply_lost: bool = False
    # Of a launch:
    zone: str | None = None
    type: str | None = None
    market: str | None = None  # "on-demand" or "spot"
    # Of the tags that it sets or searches for, or that the resources it names carry:
    tag_values: set = field(default_factory=set, repr=False)
