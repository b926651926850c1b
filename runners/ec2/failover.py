"""Which candidate to try next, given why the earlier ones were refused."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from dlmatrix.matrix.results.text import some
from dlmatrix.runners.aws.quota_wait import NoCapacity, OverQuota
from dlmatrix.runners.ec2.launch_request import Candidate

_NONE_IN_THIS_ZONE = {
    *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity", "UnfulfillableCapacity"),
    *("InsufficientFreeAddressesInSubnet", "InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone"),
    *("ReservationCapacityExceeded", "SpotMaxPriceTooLow", "Unsupported"),
    # The reasons for which an instance dies after its launch was accepted.
    *("Server.InsufficientInstanceCapacity", "Server.InternalError", "Server.SpotInstanceTermination"),
}
_OVER_QUOTA = {"VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded"}
_NO_SPOT = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
_NOT_THIS_REGION = {"PendingVerification", "VolumeLimitExceeded", "Client.VolumeLimitExceeded"}


class Quota(NamedTuple):
    """One of EC2's quotas, which count vCPUs for a whole region and a whole family of types."""

    name: str
    code: str


class _Family(NamedTuple):
    name: str
    on_demand_code: str
    spot_code: str


_STANDARD = _Family("Standard (A, C, D, H, I, M, R, T, Z)", "L-1216C47A", "L-34B43A08")
# By the whole prefix: the first letter of dl1, inf2 and trn1 would make them standard.
_FAMILIES = {
    **dict.fromkeys(("g", "gr", "vt"), _Family("G and VT", "L-DB2E81BA", "L-3819A6DF")),
    "p": _Family("P", "L-417A185B", "L-7212CCBC"),
    "dl": _Family("DL", "L-6E869C2A", "L-85EED4F7"),
    "inf": _Family("Inf", "L-1945791B", "L-B5D1601B"),
    "trn": _Family("Trn", "L-2C3B7624", "L-6B0D517C"),
}


def quota_for(instance_type: str, *, spot: bool) -> Quota:
    family = _FAMILIES.get(re.split(r"[^a-z]", instance_type)[0], _STANDARD)
    if spot:
        return Quota(f"All {family.name} Spot Instance Requests", family.spot_code)
    return Quota(f"Running On-Demand {family.name} instances", family.on_demand_code)


class Failover:
    """Remembers the refusals of one search for a host."""

    def __init__(self) -> None:
        self._refusals: dict[str, list[str]] = defaultdict(list)  # cause: who it stopped
        self._too_many_cores: dict[tuple[str, str], int] = {}  # by region and quota
        self._closed_regions: set[str] = set()
        self._over_budget = False
        self._spot_denied = False
        self._short_of_capacity = False

    def worth_trying(self, candidate: Candidate) -> bool:
        """Whether no refusal so far rules this candidate out."""
        # A quota holds in every zone of its region, for every type of its family that is at least as large.
        quota = quota_for(candidate.type.name, spot=candidate.spot)
        limit = self._too_many_cores.get((candidate.region, quota.code))
        return (
            (limit is None or candidate.type.hardware.cores < limit)
            and candidate.region not in self._closed_regions
            and not (candidate.spot and self._spot_denied)
        )

    def refused(self, candidate: Candidate, code: str, message: str) -> bool:
        """Notes a refusal, and says whether another candidate could fare better."""
        cause = code
        if code == "Unsupported" or code in _NOT_THIS_REGION:
            cause = f"{code} ({message})"
        if code in _OVER_QUOTA:
            quota = quota_for(candidate.type.name, spot=candidate.spot)
            self._too_many_cores[candidate.region, quota.code] = candidate.type.hardware.cores
            cause = (
                f'Over the quota "{quota.name}" ({quota.code}) in {candidate.region}, which Service Quotas can raise '
                f"by the {candidate.type.hardware.cores} vCPUs that a host takes"
            )
        elif code in _NONE_IN_THIS_ZONE:
            self._short_of_capacity = True
        elif code in _NOT_THIS_REGION:
            self._closed_regions.add(candidate.region)
        elif code == _NO_SPOT:
            self._spot_denied = True
        else:
            return False
        self._refusals[cause].append(str(candidate))
        return True

    def over_budget(self, candidate: Candidate, reason: str) -> None:
        """Notes that --max-cost forbids a candidate. The first one's reason speaks for the rest."""
        if not self._over_budget:
            self._over_budget = True
            self.passed_over(f"{candidate.type.name} was not launched. {reason}")

    def passed_over(self, cause: str) -> None:
        """Notes why some candidates were not tried at all."""
        self._refusals.setdefault(cause.rstrip("."), [])

    def error(self) -> NoCapacity:
        """What to raise when no candidate is left."""
        sentences = []
        for cause, candidates in self._refusals.items():
            sentences.append(f"{cause}: {some(candidates, 4)}." if candidates else f"{cause}.")
        if self._short_of_capacity:
            sentences = ["EC2 had no capacity.", *sentences, "Try again later, or add another --region."]
        if self._too_many_cores:
            return OverQuota(" ".join(sentences))
        return NoCapacity(" ".join(sentences))
