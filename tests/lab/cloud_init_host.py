"""Hosts that boot real systemd and cloud-init. They prove user-data, but cannot run containers."""

import json
from pathlib import Path

from tests.lab.host import USER, Host, descendant
from tests.lab.images import debian_root

# With NoCloud as the only source, cloud-init never tries a metadata address.
CLOUD_CONFIG = {
    "datasource_list": ["NoCloud"],
    "network": {"config": "disabled"},
    "system_info": {"default_user": {"name": USER}},
    # The remaining modules would configure apt, locales and the like: slow, and nothing to do with us.
    "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts-user"],
}
SEED = "seed/var/lib/cloud/seed/nocloud"


class CloudInitHost(Host):
    def boot(self, user_data, public_keys, rules):
        self._write(
            {
                "seed/etc/cloud/cloud.cfg.d/99-lab.cfg": json.dumps(CLOUD_CONFIG),
                "seed/etc/hosts": f"127.0.0.1 localhost {self.name}\n",
                f"{SEED}/meta-data": json.dumps(
                    {"instance-id": self.name, "local-hostname": self.name, "public-keys": public_keys}
                ),
                f"{SEED}/user-data": user_data,
            }
        )
        self._boot("cloud-init.sh", f"{self.sandbox.cgroup}/{self.name}", debian_root(), firewall=rules)

    def _first_process(self):
        pid = descendant(self._process.pid, 4)  # tini, the boot script, nspawn, systemd
        return pid if pid and Path("/proc", pid, "root/etc/cloud/cloud.cfg.d/99-lab.cfg").exists() else None
