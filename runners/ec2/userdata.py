"""What an instance does on its own at boot: take our keys, and arm the timer that ends it."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass, field
from datetime import datetime, timezone

import paramiko
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from paramiko.pkey import UnknownKeyType

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.settings import Ec2Settings

TIMER = "dlmatrix-deadline.timer"
CONFIRM_TIMER = f"systemctl is-active --quiet {TIMER}"
# It is started without waiting, so may trail sshd a little.
WAIT_FOR_TIMER = f"for _ in $(seq 40); do {CONFIRM_TIMER} && exit; sleep 0.25; done; exit 1"
# The login user can bring the deadline forward, and never put it off, by writing a Unix time here.
# The timer looks every ten seconds.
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


@dataclass(frozen=True)
class KeyPair:
    """A throw-away SSH key in OpenSSH's formats. It lives in memory, and EC2 stores no key pair for it."""

    private: str = field(repr=False)
    public: str

    @classmethod
    def generate(cls) -> KeyPair:
        key = Ed25519PrivateKey.generate()
        return cls(
            key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
            key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
        )


@dataclass(frozen=True)
class Access:
    """The keys for one lease's hosts."""

    host_key: KeyPair
    login_key: paramiko.PKey
    throw_away: KeyPair | None  # the login key again, unless it is the user's own

    @classmethod
    def new(cls, settings: Ec2Settings) -> Access:
        if settings.ssh_key is None:
            login = KeyPair.generate()
            return cls(KeyPair.generate(), paramiko.Ed25519Key.from_private_key(io.StringIO(login.private)), login)
        try:
            return cls(KeyPair.generate(), paramiko.PKey.from_path(settings.ssh_key), None)
        except (OSError, TypeError, ValueError, paramiko.SSHException, UnknownKeyType):
            raise UsageError(f"--ssh-key {settings.ssh_key} must be a private key with no passphrase.") from None

    @property
    def public_login_key(self) -> str:
        return f"{self.login_key.get_name()} {self.login_key.get_base64()}"


def power_off_in(seconds: int) -> str:
    """A line that brings a host's deadline forward."""
    return f"echo $(($(date +%s) + {seconds})) >{EARLIER_DEADLINE}"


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
