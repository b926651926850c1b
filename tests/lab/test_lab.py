"""The lab's hosts and registry behave as the product's tests assume."""

import base64
import signal
import subprocess
import sys
from pathlib import Path

import paramiko
import pytest

from dlmatrix.runners.ec2.userdata import CONFIRM_TIMER, KeyPair
from tests.lab.instance import SELF_SHUTDOWN
from tests.lab.lab import REPOSITORY
from tests.lab.sandbox import NETWORK
from tests.lab.shell import sh, wait_for
from tests.lab.visitor import SSH_FROM_CONTROL, Visitor


@pytest.fixture
def visitor(lab):
    return Visitor(lab)


def test_an_instance_pulls_from_ecr_with_the_token_and_runs_a_container(lab, visitor):
    image = lab.publish("busybox", "team/train:1")
    token = lab.client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
    password = base64.b64decode(token).decode().removeprefix("AWS:")
    login = f"docker login --username AWS --password-stdin {image.partition('/')[0]}"
    with visitor.connect(visitor.launch()) as ssh:
        assert ssh.run(CONFIRM_TIMER).ok
        assert "no basic auth credentials" in ssh.run(f"docker pull {image}").stderr
        assert ssh.run(f"echo wrong | {login}").failed
        assert ssh.run(f"echo {password} | {login}").ok
        assert "manifest unknown" in ssh.run(f"docker pull {image}0").stderr
        denial = lab.faults.deny_pull()
        assert "denied" in ssh.run(f"docker pull {image}").stderr
        lab.faults.remove(denial)
        ssh.run("echo hello > note")
        assert ssh.run(f"docker run --init --rm -v $HOME:/work {image} cat /work/note").stdout == "hello\n"


def test_root_commands_see_only_the_host_even_while_it_boots(visitor):
    host = visitor.launch().host
    assert host.run("cat /etc/hostname") == host.name


def test_an_instance_ends_itself_at_its_deadline(lab, visitor):
    instance = visitor.launch(lifetime=2)
    wait_for(lambda: instance.state != "running")
    described = visitor.describe(instance)
    assert (described["State"]["Name"], described["StateReason"]["Code"]) == ("terminated", SELF_SHUTDOWN)
    assert lab.leftovers() == [visitor.group]


def test_a_key_pair_and_a_named_user_get_in(visitor):
    visitor.connect(visitor.launch(user="tester"), "tester").close()
    request = visitor.request(KeyName="mine")
    visitor.login_key = KeyPair.generate()
    visitor.ec2.import_key_pair(KeyName="mine", PublicKeyMaterial=visitor.login_key.public.encode())
    visitor.connect(visitor.launch(**request)).close()


def test_groups_decide_who_reaches_ssh(visitor):
    instance = visitor.launch()
    wait_for(lambda: visitor.reaches(instance))
    visitor.ec2.revoke_security_group_ingress(GroupId=visitor.group, IpPermissions=[SSH_FROM_CONTROL])
    assert not visitor.reaches(instance)


def test_connections_drop_and_hosts_vanish_while_the_api_says_running(visitor):
    instance = visitor.launch()
    with visitor.connect(instance) as ssh:
        instance.host.drop_connections()
        wait_for(lambda: not ssh.is_connected)
    visitor.connect(instance).close()
    instance.host.vanish()
    assert not visitor.reaches(instance)
    assert visitor.describe(instance)["State"]["Name"] == "running"
    instance.host.reappear()
    wait_for(lambda: visitor.reaches(instance))


def test_faults_of_a_host(lab, visitor):
    lab.faults.never_boot(times=1)
    assert not visitor.reaches(visitor.launch())

    lab.faults.wrong_host_key(times=1)
    with pytest.raises(paramiko.BadHostKeyException):
        visitor.connect(visitor.launch())

    lab.faults.no_timer()
    lab.faults.small_disk()
    lab.faults.small_docker_disk()
    image = lab.publish("busybox", "big:1", ecr=False)
    with visitor.connect(visitor.launch()) as ssh:
        assert ssh.run(CONFIRM_TIMER).failed
        assert "no space left" in ssh.run(f"docker pull {image}").stderr
        assert "No space left" in ssh.run("head -c 2M /dev/zero > big").stderr


def test_a_server_takes_openssh_and_lends_its_engine(lab, tmp_path):
    server = lab.engine(tmp_path)
    known_hosts = tmp_path / "known_hosts"
    known_hosts.write_text(server.known_hosts_line)
    ssh = ["ssh", "-F", "none", "-i", server.identity_file, "-o", f"UserKnownHostsFile={known_hosts}"]
    assert lab.run(*ssh, f"{server.user}@{server.address}", "id -un").stdout == f"{server.user}\n"

    image = lab.publish("busybox", "tool:1", ecr=False)
    fetch = f"wget -q -O /out/tags http://{image.partition('/')[0]}/v2/tool/tags/list"
    done = lab.run(
        "docker",
        "run",
        "-v",
        f"{tmp_path}:/out",
        image,
        *fetch.split(),
        env={"DOCKER_HOST": server.docker_host},
    )
    assert done.returncode == 0, done.stdout
    assert '"1"' in (tmp_path / "tags").read_text()
    assert image in server.run("docker ps --all")


def test_the_product_has_no_route_out_and_gets_its_signals(lab):
    assert [route.split()[0] for route in lab.run("ip", "route").stdout.splitlines()] == [NETWORK]
    with lab.spawn("sh", "-c", "trap 'exit 7' INT; echo ready; while :; do sleep 0.1; done") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 7


OWNER = """
import time
from tests.lab.lab import Lab

with Lab() as lab:
    lab.server().run(f"docker run --detach {lab.publish('busybox', 'idle:1', ecr=False)} sleep 600")
    print(lab.sandbox.folder, lab.run("readlink", "/proc/self/ns/pid").stdout.strip(), flush=True)
    time.sleep(600)
"""


@pytest.mark.usefixtures("lab")
def test_a_lab_dies_with_its_owner():
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as owner:
        folder, namespace = owner.stdout.readline().split()
        owner.kill()
    wait_for(lambda: not Path(folder).exists())
    assert namespace not in sh("readlink /proc/[0-9]*/ns/pid || true").split()
    assert not sh("find /sys/fs/cgroup -name $1 || true", Path(folder).name)
