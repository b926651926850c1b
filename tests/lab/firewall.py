"""Security groups as nftables rules. They govern new inbound TCP connections, and drop them silently."""

from tests.lab.sandbox import INSTANCES, NETWORK

TABLE = """
table ip lab
delete table ip lab
table ip lab {{
    chain in {{
        type filter hook input priority 0; policy accept;
        {accepted}
        iifname eth0 tcp flags & (syn | ack) == syn drop
    }}
    chain containers {{
        type nat hook postrouting priority 100; policy accept;
        oifname eth0 ip saddr != {network} masquerade
    }}
}}
"""

OPEN = TABLE.format(accepted="accept", network=NETWORK)


def rules(groups):
    """The rules of an instance in `groups`, which are as DescribeSecurityGroups gives them."""
    accepted = [
        f"ip saddr {source} tcp dport {_ports(permission)} accept"
        for group in groups
        for permission in group["IpPermissions"]
        if permission["IpProtocol"] in ("-1", "6", "tcp")
        for source in _sources(permission)
    ]
    return TABLE.format(accepted="\n".join(accepted), network=NETWORK)


def _ports(permission):
    return "0-65535" if permission["IpProtocol"] == "-1" else "{FromPort}-{ToPort}".format(**permission)


def _sources(permission):
    yield from (block["CidrIp"] for block in permission.get("IpRanges", []))
    if permission.get("UserIdGroupPairs"):
        yield INSTANCES  # more than the group's members, but never the caller or a server
