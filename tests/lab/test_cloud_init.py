"""The product's user-data, booted under real systemd and cloud-init."""

from datetime import datetime, timezone

import pytest

from dlmatrix.runners.ec2.userdata import CONFIRM_TIMER
from tests.lab.images import debian_root
from tests.lab.instance import SELF_SHUTDOWN
from tests.lab.shell import wait_for
from tests.lab.visitor import Visitor

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def visitor(lab):
    debian_root()  # a cold build must not eat into a deadline
    lab.account.cloud_init = True
    return Visitor(lab)


def test_the_pinned_keys_let_us_in_and_the_timer_survives_a_reboot(visitor):
    instance = visitor.launch()
    with visitor.connect(instance) as ssh:
        assert ssh.run(CONFIRM_TIMER).ok
        first_boot = ssh.run(BOOT_ID).stdout

    # Without cloud-init to arm it again, only what the first boot left on the disk can.
    instance.host.run("touch /etc/cloud/cloud-init.disabled; systemctl --no-block reboot", check=False)
    wait_for(lambda: "Container root is being rebooted" in instance.host.console)

    with visitor.connect(instance) as ssh:
        assert ssh.run(BOOT_ID).stdout != first_boot
        assert ssh.run(CONFIRM_TIMER).ok
        due = ssh.run("systemctl show --property TimersCalendar dlmatrix-deadline.timer").stdout
        assert f"{visitor.deadline:%Y-%m-%d %H:%M:%S}" in due


def test_a_named_user_gets_in_beside_the_default_one(visitor):
    instance = visitor.launch(user="tester")
    for user in ("tester", "ec2-user"):
        with visitor.connect(instance, user) as ssh:
            assert ssh.run("id -un").stdout == f"{user}\n"
            assert ssh.run(CONFIRM_TIMER).ok


@pytest.mark.parametrize("lifetime", [15, -3600], ids=["at its deadline", "booted past its deadline"])
def test_the_host_powers_off(visitor, lifetime):
    instance = visitor.launch(lifetime=lifetime)
    wait_for(lambda: instance.state != "running")
    assert datetime.now(timezone.utc) >= visitor.deadline
    assert (instance.state, instance.reason) == ("terminated", SELF_SHUTDOWN), instance.host.console
