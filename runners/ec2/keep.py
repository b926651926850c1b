"""--keep: leaving a host up for a while, and saying how to get in."""

from __future__ import annotations

import shlex
from pathlib import Path

from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2.userdata import Access, power_off_in
from dlmatrix.runners.hosts.fabric_ssh import FabricHost
from dlmatrix.runners.support.cache_dir import cache_folder


def keys_folder(run_id: str) -> Path:
    """Where the keys of a run's kept hosts are stored. That is not in --results, which people publish."""
    return cache_folder("kept") / run_id


def keep_host(host: FabricHost, settings: Ec2Settings, access: Access, run_id: str) -> str:
    """Brings the host's timer forward to --keep-minutes from now, and gives the line that logs in."""
    host.check_output("shorten the timer", power_off_in(settings.keep_seconds))
    login, folder = host.login, keys_folder(run_id) / host.name
    folder.mkdir(mode=0o700, parents=True)
    (folder / "known_hosts").write_text(f"{login.address} {login.host_key}\n")
    key = settings.ssh_key or folder / "key"
    if access.throw_away:
        key.touch(mode=0o600)
        key.write_text(access.throw_away.private)
    options = ["IdentitiesOnly=yes", f'UserKnownHostsFile="{folder}/known_hosts"']
    if login.proxy:
        options.append(f"ProxyCommand={login.proxy.replace('%', '%%')}")
    flags = [f"-o{option}" for option in options]
    return shlex.join(["ssh", "-i", str(key), *flags, f"{login.user}@{login.address}"])
