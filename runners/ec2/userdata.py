"""What an instance does on its own at boot: take our keys, and arm the timer that ends it."""

from __future__ import annotations

import json
from datetime import datetime, timezone

from runners.ec2.keys import KeyPair

TIMER = "dlmatrix-deadline.timer"
CONFIRM_TIMER = f"systemctl is-active --quiet {TIMER}"
# The login user can bring the deadline forward, and never put it off, by writing a Unix time here.
EARLIER_DEADLINE = "/tmp/dlmatrix-deadline"

_POWER_OFF_IF_DUE = (
    'for end in {epoch} $$(cat {earlier} 2>/dev/null); do [ "$$(date +%%s)" -lt "$$end" ] || systemctl poweroff; done'
)
# `shutdown +N` is lost on a reboot and misfires before logind is up, and `systemd-run` hangs this stage of
# the boot. OnActiveSec covers a boot past the deadline, when OnCalendar would never fire.
_ARM_TIMER = """\
cd /etc/systemd/system
cat > dlmatrix-deadline.service <<'UNIT'
[Service]
Type=oneshot
ExecStart=/bin/sh -c '{power_off_if_due}'
UNIT
cat > {timer} <<'UNIT'
[Timer]
OnCalendar={calendar}
OnActiveSec=1
OnUnitActiveSec=10
AccuracySec=1
UNIT
mkdir -p timers.target.wants
ln -sf ../{timer} timers.target.wants/
systemctl --no-block start {timer}
"""


def user_data(deadline: datetime, host_key: KeyPair, login_key: str | None, user: str | None = None) -> str:
    """A cloud-config. The public `login_key` goes to the image's default user, and to `user` if named."""
    deadline = deadline.astimezone(timezone.utc)
    arm_timer = _ARM_TIMER.format(
        timer=TIMER,
        calendar=f"{deadline:%Y-%m-%d %H:%M:%S} UTC",
        power_off_if_due=_POWER_OFF_IF_DUE.format(epoch=int(deadline.timestamp()), earlier=EARLIER_DEADLINE),
    )
    config: dict[str, object] = {
        "bootcmd": [["sh", "-ec", arm_timer]],
        "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
    }
    if login_key:
        config["ssh_authorized_keys"] = [login_key]
        if user:
            config["users"] = ["default", {"name": user, "ssh_authorized_keys": [login_key]}]
    # JSON is YAML, and quotes everything.
    return "#cloud-config\n" + json.dumps(config, indent=1) + "\n"
