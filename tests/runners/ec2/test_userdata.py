import re
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
import yaml

from dlmatrix.runners.ec2.userdata import EARLIER_DEADLINE, KeyPair, power_off_in, user_data

HOST_KEY = KeyPair.generate()


def timer_script(deadline):
    [[*_, script]] = yaml.safe_load(user_data(deadline, HOST_KEY, None))["bootcmd"]
    return script


@pytest.mark.parametrize(
    ("hours_left", "brought_forward", "powers_off"),
    [
        (1, None, False),
        (-1, None, True),
        (1, power_off_in(0), True),
        (1, power_off_in(600), False),
        (-1, power_off_in(600), True),
    ],
)
def test_the_deadline_can_be_brought_forward_and_never_put_off(tmp_path, hours_left, brought_forward, powers_off):
    script = timer_script(datetime.now(timezone.utc) + timedelta(hours=hours_left))
    # As systemd reads the line, but for where it looks and what it then does.
    line = re.search(r"ExecStart=/bin/sh -c '(.*)'", script)[1].replace("$$", "$").replace("%%", "%")
    line = line.replace("systemctl", "echo")
    assert "systemctl" not in line
    lines = "\n".join([brought_forward or "", line]).replace(EARLIER_DEADLINE, "deadline")

    said = subprocess.check_output(["sh", "-c", lines], cwd=tmp_path, text=True)

    assert ("poweroff" in said) == powers_off


def test_the_deadline_is_absolute_and_in_utc():
    in_tokyo = datetime(2026, 6, 1, 9, tzinfo=timezone(timedelta(hours=9)))

    assert "OnCalendar=2026-06-01 00:00:00 UTC" in timer_script(in_tokyo)


def test_keys_and_names_stay_text_and_fit_in_ec2s_limit():
    login = 'ssh-ed25519 AAAA a: "b" #c'
    text = user_data(datetime.now(timezone.utc), HOST_KEY, login, "no")
    config = yaml.safe_load(text)

    assert text.startswith("#cloud-config\n")
    assert len(text.encode()) < 16 * 1024
    assert config["ssh_keys"] == {"ed25519_private": HOST_KEY.private, "ed25519_public": HOST_KEY.public}
    assert config["users"] == ["default", {"name": "no", "ssh_authorized_keys": [login]}]
    assert "PRIVATE" not in repr(HOST_KEY)
