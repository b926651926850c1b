"""The launches that could serve an allocation: each a zone, a type and a market, with the AMI to boot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Allocation
from dlmatrix.runners.aws.client import Aws, translate_errors
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2.ami import Ami, find_ami
from dlmatrix.runners.ec2.efa import with_efa
from dlmatrix.runners.ec2.failover import Failover
from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.ec2.network import Subnet, find_subnets, for_several_hosts
from dlmatrix.runners.ec2.pricing import Pricing
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.memo import Memo


class CandidateFinder:
    """Lists candidates in the order to try them. It asks AWS each question once in a run."""

    def __init__(self, aws: Aws, settings: Ec2Settings, resolver: ImageResolver, pricing: Pricing) -> None:
        self._aws = aws
        self._settings = settings
        self._resolver = resolver
        self._pricing = pricing
        self._memo = Memo()

    def in_regions(self, regions: Sequence[str], allocation: Allocation, failover: Failover) -> Iterator[Candidate]:
        """The candidates of one region after another. `failover` learns why a region has none."""
        for region in regions:
            try:
                yield from self.in_region(region, allocation)
            except (NoVerdict, UsageError) as obstacle:
                failover.passed_over(str(obstacle))

    def in_region(self, region: str, allocation: Allocation) -> list[Candidate]:
        """One region's candidates. Raises NoVerdict with what rules the whole region out."""
        with translate_errors():
            if self._settings.image or not allocation.image.is_wheels_only:
                self._resolver.digest(required_uri(allocation.image, self._settings, region))
            ami = self.ami(region, allocation.image)
            subnets = self.subnets(region)
            offers = self._pricing.offers(region, allocation.candidates)
        if allocation.count > 1:
            subnets = for_several_hosts(subnets)
        markets = [False]
        if self._settings.spot and not allocation.preempted:
            markets = [True, False]
        candidates = [
            Candidate(region, subnet, offer.type, spot, ami)
            for spot in markets
            for offer in offers
            for subnet in subnets
            if offer.is_in(subnet.zone)
        ]
        if not candidates:
            names = ", ".join(instance_type.name for instance_type in allocation.candidates)
            zones = ", ".join(dict.fromkeys(subnet.zone for subnet in subnets))
            raise NoVerdict(f"None of {names} is offered in {zones}. Choose another --region or --subnet.")
        if allocation.count > 1:
            return list(map(with_efa, candidates))
        return candidates

    def ami(self, region: str, image: Image) -> Ami:
        question = "ami", region, image.processor, image.arch
        return self._memo(question, lambda: find_ami(self._aws, region, image, self._settings))

    def subnets(self, region: str) -> list[Subnet]:
        return self._memo(("subnets", region), lambda: find_subnets(self._aws, region, self._settings))
