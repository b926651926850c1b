"""What carried NCCL's traffic. NCCL has no call that tells, so this reads what it logs under NCCL_DEBUG=INFO."""

import re
from typing import List, NamedTuple, Optional

# aws-ofi-nccl takes whichever of its names NCCL_NET asks for.
_OVER_LIBFABRIC = ("NET/Libfabric", "NET/AWS Libfabric", "NET/OFI")


class Transport(NamedTuple):
    """The kinds of link that a rank used, in NCCL's words: P2P, SHM, NET/Socket, NET/Libfabric."""

    links: List[str]
    provider: Optional[str]  # libfabric's, which can be plain TCP too

    @property
    def is_efa(self) -> bool:
        """Whether all that left the host went over EFA."""
        networks = [link for link in self.links if link.startswith("NET/")]
        return self.provider == "efa" and bool(networks) and all(link in _OVER_LIBFABRIC for link in networks)

    def __str__(self) -> str:
        links = [
            f"{link} ({self.provider})" if link in _OVER_LIBFABRIC and self.provider else link for link in self.links
        ]
        return ", ".join(links) or "not named in NCCL's log"


def transport_in(log: str) -> Transport:
    links = re.findall(r"(?m)NCCL INFO (?:Channel|Ring) .* via (NET/[^/\n]+|\w+)", log)
    provider = re.search(r"(?i)NET/OFI Selected provider is ([a-z0-9]+)", log)
    return Transport(sorted(set(links)), provider.group(1) if provider else None)
