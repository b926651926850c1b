"""Reading the transport from lines of the form that NCCL and aws-ofi-nccl log."""

import pytest

from container_tests.common.nccl_log import transport_in

EFA = "NET/OFI Selected Provider is efa (found 16 nics)"
SEND = "Channel 00/0 : 0[0] -> 1[0] [send] via "


@pytest.mark.parametrize(
    ("lines", "named", "is_efa"),
    [
        ([EFA, SEND + "NET/Libfabric/0/GDRDMA"], "NET/Libfabric (efa)", True),
        ([EFA, "Ring 00 : 7 -> 8 [send] via NET/AWS Libfabric/0"], "NET/AWS Libfabric (efa)", True),
        ([EFA, SEND + "NET/Libfabric/0", "Ring 00 : 26[2] -> 30[6] via P2P/IPC"], "NET/Libfabric (efa), P2P", True),
        ([EFA, SEND + "NET/OFI/0/GDRDMA"], "NET/OFI (efa)", True),
        (["NET/OFI Selected provider is tcp", SEND + "NET/OFI/0"], "NET/OFI (tcp)", False),
        (["Using network Socket", SEND + "NET/Socket/0"], "NET/Socket", False),
        ([EFA, "NET/OFI aws-ofi-nccl initialization failed", SEND + "NET/Socket/0"], "NET/Socket", False),
        (["NET/OFI Selected provider is tcp, fabric is x", SEND + "NET/Libfabric/0"], "NET/Libfabric (tcp)", False),
        ([EFA, "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"], "SHM", False),
        ([], "not named in NCCL's log", False),
    ],
)
def test_only_libfabrics_efa_provider_counts_as_efa(lines, named, is_efa):
    transport = transport_in("".join(f"host:6831:6840 [0] NCCL INFO {line}\n" for line in lines))

    assert (str(transport), transport.is_efa) == (named, is_efa)
