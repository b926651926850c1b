"""EC2's quotas, which count vCPUs for a whole region and a whole family of types."""

from __future__ import annotations

import re
from typing import NamedTuple


class Quota(NamedTuple):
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
