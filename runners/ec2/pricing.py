"""What a region offers today, and at what price. Where AWS will not say, the bundled table stands."""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dlmatrix.matrix.model.processor import model_in, processor_of
from dlmatrix.matrix.planning.hardware import Hardware, InstanceType
from dlmatrix.runners.aws.client import AWS_ERRORS, Aws
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import write_atomically

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeInfoTypeDef

_FRESH_SECONDS = 86400
_PRICING_REGION = "us-east-1"
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


@dataclass(frozen=True)
class Offer:
    """An instance type at a region's price, with the zones that have it."""

    type: InstanceType
    zones: Sequence[str] | None  # None when AWS would not say
    live_price: bool

    def is_in(self, zone: str) -> bool:
        return self.zones is None or zone in self.zones


class Pricing:
    """Asks AWS for prices and offerings, and keeps the answers for a day."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._lock = threading.Lock()
        self._known: dict[tuple[str, ...], Any] = {}
        self._unanswered: set[tuple[str, str]] = set()

    def offers(self, region: str, types: Sequence[InstanceType]) -> list[Offer]:
        """Those of the types that the region has, cheapest first."""
        offers = []
        for candidate in types:
            zones = self._cached(self._zones, region, candidate.name)
            if zones != []:
                price = self._cached(self._price, region, candidate.name)
                priced = replace(candidate, usd_per_hour=price or candidate.usd_per_hour)
                offers.append(Offer(priced, zones, live_price=bool(price)))
        return sorted(offers, key=lambda offer: offer.type.usd_per_hour)

    def describe(self, region: str, name: str) -> InstanceType | None:
        """Looks up a type that is not in the bundled table. One with no price is no use, as no budget could hold."""
        ec2: Any = self._aws.ec2(region)
        with suppress(*AWS_ERRORS):
            found = self._aws.with_retries(lambda: ec2.describe_instance_types(InstanceTypes=[name]))["InstanceTypes"]
            if found and (price := self._cached(self._price, region, name)):
                network = found[0].get("NetworkInfo", {})
                efa = network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
                cards = [card for card in network.get("NetworkCards", []) if "efa" in card.get("InterfaceTypes", [])]
                first = min((card["NetworkCardIndex"] for card in cards), default=0)
                return InstanceType(name, price, _hardware(found[0]), efa=efa, first_efa_card=first)
        return None

    def spot_price(self, region: str, zone: str, name: str) -> float | None:
        ec2: Any = self._aws.ec2(region)
        with suppress(*AWS_ERRORS, IndexError):
            history = ec2.describe_spot_price_history(
                InstanceTypes=[name],
                AvailabilityZone=zone,
                ProductDescriptions=["Linux/UNIX"],
                StartTime=self._aws.now(),
            )
            return float(history["SpotPriceHistory"][0]["SpotPrice"])
        return None

    def _zones(self, region: str, name: str) -> list[str]:
        pages = self._aws.ec2(region).get_paginator("describe_instance_type_offerings")
        asked = pages.paginate(LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": [name]}])
        return self._aws.with_retries(lambda: list(asked.search("InstanceTypeOfferings[].Location")))

    def _price(self, region: str, name: str) -> float | None:
        terms = {"regionCode": region, "instanceType": name, **_PLAIN_LINUX}
        filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
        # Asked once and briefly: a private network often has no way to this service.
        pricing = self._aws.client("pricing", _PRICING_REGION, timeout=3)
        prices = (
            float(dimension["pricePerUnit"]["USD"])
            for product in pricing.get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
            for term in json.loads(product)["terms"]["OnDemand"].values()
            for dimension in term["priceDimensions"].values()
        )
        return max(prices, default=None)

    def _cached(self, fetch: Callable[[str, str], Any], region: str, name: str) -> Any:
        # Zone names differ by account.
        key = fetch.__name__, self._aws.caller.account, region, name
        with self._lock:
            if key not in self._known and (fetch.__name__, region) not in self._unanswered:
                try:
                    self._known[key] = _from_disk_or(key, lambda: fetch(region, name))
                except (*AWS_ERRORS, KeyError, ValueError):
                    self._unanswered.add((fetch.__name__, region))
            return self._known.get(key)


def _from_disk_or(key: Sequence[str], fetch: Callable[[], Any]) -> Any:
    try:
        path = cache_folder("market") / hashlib.sha256(" ".join(key).encode()).hexdigest()[:24]
    except NoVerdict:
        return fetch()
    with suppress(OSError, ValueError):
        if time.time() - path.stat().st_mtime < _FRESH_SECONDS:
            return json.loads(path.read_text())
    value = fetch()
    with suppress(OSError):
        write_atomically(path, json.dumps(value))
    return value


def _hardware(info: InstanceTypeInfoTypeDef) -> Hardware:
    arch = "arm64" if "arm64" in info["ProcessorInfo"]["SupportedArchitectures"] else "x86_64"
    hardware = Hardware(info["VCpuInfo"]["DefaultVCpus"], info["MemoryInfo"]["SizeInMiB"] / 1024, arch)
    for chip in info.get("NeuronInfo", {}).get("NeuronDevices", []):
        return replace(hardware, processor="neuronx", accelerator=chip["Name"], chips=chip["Count"])
    # Gaudi is listed among the GPUs, and so are AMD's, which no cell can use.
    for gpu in info.get("GpuInfo", {}).get("Gpus", []):
        model = model_in(gpu["Name"])
        processor = processor_of(model)
        if not processor and gpu["Manufacturer"] == "NVIDIA":
            processor = "gpu"
        if processor:
            return replace(hardware, processor=processor, accelerator=model, chips=gpu["Count"])
    return hardware
