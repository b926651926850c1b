"""A real Slurm cluster with Apptainer, on the lab's network: a login node and two compute nodes.

with Lab() as lab, Slurm(lab) as cluster:
    lab.run("sbatch", "--wait", "--wrap", "hostname", env=cluster.environment, cwd=lab.home)
    assert not cluster.leftovers()
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from dlmatrix.runners.ec2.userdata import KeyPair
from tests.lab import firewall, lab
from tests.lab.cache import cached
from tests.lab.host import Host, descendant
from tests.lab.quick_host import SSHD_CONFIG
from tests.lab.registry import ECR_HOSTS
from tests.lab.sandbox import CONTROL, SYSTEM_PATH
from tests.lab.shell import LabError, sh, wait_for
from tests.project import REPOSITORY

GUEST = Path(__file__).parent / "guest"
PROGRAMS = ["micromamba", "munged", "sbatch", "slurmctld", "slurmd"]
USER, USER_ID = "researcher", 2000
# The sandbox hands out no address in 198.18.0.0/24.
ADDRESSES = {"login": "198.18.0.10", "n1": "198.18.0.11", "n2": "198.18.0.12"}
GPUS = {"n1": ("tesla_t4", "Tesla T4"), "n2": ("a100", "NVIDIA A100-SXM4-40GB")}

SLURM_CONF = """
ClusterName=lab
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge/socket
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=2000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
PropagateResourceLimits=NONE
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
KillWait=2
GresTypes=gpu
{nodes}
PartitionName=lab Nodes=ALL MaxTime=120 Default=YES
PartitionName=short Nodes=ALL MaxTime=1
"""

CGROUP_CONF = """
CgroupPlugin=cgroup/v1
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
"""

NVIDIA_SMI = """#!/bin/sh
case $* in
-L) printf 'GPU %s: {model} (UUID: GPU-00000000-0000-0000-0000-0000000000%s)\\n' 0 {serial}0 1 {serial}1 ;;
"--query-gpu=driver_version --format=csv,noheader") printf '%s\\n' 550.54.15 550.54.15 ;;
*) echo "The lab's nvidia-smi does not know $*" >&2; exit 2 ;;
esac
"""

# Apptainer finds its files beside its program, so it also runs from where the cluster mounts it.
# A later fuse-overlayfs brings this channel's libfuse3 3.18, which leaves `statx` unanswered.
APPTAINER = """
micromamba create --quiet --yes --prefix "$PWD/apptainer" --relocate-prefix /opt/apptainer --channel conda-forge \
    apptainer=1.4.5 fuse-overlayfs=1.15
"""

# The site's settings, which hold whatever environment a job has. Root too works in a user namespace, where it
# takes none of the machine's loop devices. Compressing an image would take most of the time of a test.
SITE_APPTAINER = """#!/bin/sh
export APPTAINER_NO_HTTPS=true APPTAINER_USERNS=true APPTAINER_MKSQUASHFS_ARGS='-noI -noD -noF -noX'
PATH={prefix}/bin:$PATH exec {prefix}/bin/apptainer "$@"
"""

# Slurm 23.11 without a database gives this reason to a job that its backfill scheduler has yet to start. The lab's
# Slurm is older, so a job is held back by --begin, and that reason is given the other's name.
SQUEUE_OF_23_11 = """#!/bin/bash
set -o pipefail
/usr/bin/squeue "$@" | sed 's/|BeginTime|/|InvalidAccount|/'
"""

# A driver, for Apptainer's --nv to find through the node's ldconfig. It is a small library of libc's, under a name
# of the same length.
DRIVER = """
mkdir "$1/driver"
library=$(ldconfig -p | awk '$1 == "libutil.so.1" { print $NF; exit }')
LC_ALL=C sed 's/libutil[.]so[.]1/libcuda.so.1/' "$library" > "$1/driver/libcuda.so.1"
ln -s libcuda.so.1 "$1/driver/libcuda.so"
ldconfig -X -i -C "$1/etc/ld.so.cache" "$1/driver"
"""


def obstacle():
    """Why this machine cannot run the cluster, or None if it can."""
    if reason := lab.obstacle():
        return reason
    path = f"{SYSTEM_PATH}:{os.environ['PATH']}"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=path)]:
        return f"the Slurm lab needs {', '.join(missing)}: run .ci/install-clusters"
    if not all(Path("/sys/fs/cgroup", name, "tasks").exists() for name in ("freezer", "memory")):
        return "the Slurm lab needs the freezer and memory controllers of cgroup v1"
    if not Path("/dev/fuse").exists():
        return "the Slurm lab needs FUSE"
    return None


class Slurm:
    def __init__(self, lab):
        self._lab = lab
        self._sandbox = lab.sandbox

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=self._sandbox.folder))
        self.folder.chmod(0o755)
        self.user_home = self.folder / "home" / USER
        self._cgroup = f"{self._sandbox.cgroup}-{self.folder.name}"
        self._host_key, self._login_key = KeyPair.generate(), KeyPair.generate()
        self._configure()
        with ExitStack() as stack:
            stack.callback(sh, 'find /sys/fs/cgroup -depth -type d -path "*/$1-*" -delete', self._cgroup)
            self._mount(stack, _apptainer(), self.folder / "apptainer")
            self._mount(stack, self.folder / "etc/hosts", "/etc/hosts")
            self.login = self._start(stack, "login")
            self.nodes = {name: self._start(stack, name) for name in GPUS}
            wait_for(self._all_idle)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *exception):
        self._close()

    def reset(self):
        """Back to no jobs and idle nodes, with nothing in their /tmp or in the user's home."""
        self.run(f"scancel --user=root; scancel --user={USER}")
        wait_for(lambda: not self.jobs())
        for path in [*self.user_home.iterdir(), *(p for n in (self.login, *self.nodes.values()) for p in n.files())]:
            sh('rm -rf "$1"', path)
        for name in set(self.run("sinfo --noheader --Node --states=drain,down --format=%N").split()):
            self.run(f"scontrol update NodeName={name} State=resume")
        wait_for(self._all_idle)

    # The ways in

    @property
    def environment(self):
        """The variables that put a process of the lab's on a login node, as root."""
        return {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}:/usr/local/bin:{SYSTEM_PATH}",
            "SLURM_CONF": f"{self.folder}/etc/slurm/slurm.conf",
        }

    def add_login(self):
        """Make `login` an SSH alias in the lab's present home, for an ordinary user on the login node."""
        folder = self._lab.home / ".ssh"
        folder.mkdir(exist_ok=True)
        with (folder / "config").open("a") as config, (folder / "known_hosts").open("a") as known_hosts:
            config.write(
                f"Host login\nHostName {ADDRESSES['login']}\nUser {USER}\n"
                f"IdentityFile {self.folder}/identity\nUserKnownHostsFile {folder}/known_hosts\n"
            )
            known_hosts.write(f"{ADDRESSES['login']} {self._host_key.public}\n")
        return self.login

    def set_up_user(self, profile, programs=None):
        """Give the user these lines of .bashrc, and programs that come before the cluster's, until the next reset."""
        _write(self.user_home, {f"bin/{name}": text for name, text in (programs or {}).items()}, 0o755)
        _write(self.user_home, {".bashrc": f"PATH=~/bin:$PATH\n{profile}\n"}, 0o644)

    def run(self, script):
        """Run a shell script on the login node as root, and return its output."""
        return self.login.run(f"set -e\n{script}")

    # What happened

    def jobs(self):
        """The names of all jobs that are pending, running or completing."""
        return self.run("squeue --all --noheader --format=%j").splitlines()

    def leftovers(self):
        """The jobs, and the files in /tmp and the processes on the compute nodes."""
        found = self.jobs()
        for name, node in self.nodes.items():
            found += [f"{name}:/tmp/{path.name}" for path in node.files()]
            found += [f"{name}: {command}" for command in node.processes()]
        return found

    def requests(self):
        """How many calls the controller has had since it started, by message type, less those that ask this."""
        by_type = self.run("sdiag").partition("by message type")[2].partition("by user")[0]
        counts = re.findall(r"(\w+) +\( *\d+\) count:(\d+)", by_type)
        return {name: int(count) for name, count in counts if name != "REQUEST_STATS_INFO"}

    # Starting

    def _configure(self):
        hosts = {"localhost": "127.0.0.1", **ADDRESSES, **dict.fromkeys([socket.gethostname(), *ECR_HOSTS], CONTROL)}
        nodes = [f"NodeName={name} CPUs=8 RealMemory=16000 Gres=gpu:{kind}:2" for name, (kind, _) in GPUS.items()]
        gpus = [f"NodeName={name} Name=gpu Type={kind} File=/dev/nvidia[0-1]" for name, (kind, _) in GPUS.items()]
        accounts = [
            "root:*:0:0::/root:/bin/sh",
            "sshd:*:100:65534::/run/sshd:/usr/sbin/nologin",
            "nobody:*:65534:65534::/nonexistent:/usr/sbin/nologin",
            f"{USER}:*:{USER_ID}:{USER_ID}::{self.user_home}:/bin/bash",
        ]
        files = {
            "etc/group": f"root:*:0:\ntty:*:5:\n{USER}:*:{USER_ID}:\n",
            "etc/hosts": "".join(f"{address} {name}\n" for name, address in hosts.items()),
            "etc/nsswitch.conf": "hosts: files\n",
            "etc/passwd": "\n".join([*accounts, ""]),
            "etc/slurm/cgroup.conf": CGROUP_CONF,
            "etc/slurm/gres.conf": "\n".join([*gpus, ""]),
            "etc/slurm/slurm.conf": SLURM_CONF.format(folder=self.folder, nodes="\n".join(nodes)),
            "etc/ssh/sshd_config": SSHD_CONFIG,
            f"etc/ssh/users/{USER}": self._login_key.public,
        }
        secrets = {
            "etc/ssh/host_key": self._host_key.private,
            "identity": self._login_key.private,
            "munge/key": os.urandom(64).hex(),
        }
        _write(self.folder, files, 0o644)
        _write(self.folder, secrets, 0o600)
        _write(self.folder, {"bin/apptainer": SITE_APPTAINER.format(prefix=self.folder / "apptainer")}, 0o755)
        sh(DRIVER, self.folder, env={"PATH": SYSTEM_PATH}, umask=0o22)
        sh('install -d "$1"; install -d -m 700 -o $3 -g $3 "$2"', self.folder / "apptainer", self.user_home, USER_ID)

    def _mount(self, stack, source, target):
        """Mount for the lab's processes alone."""
        self._in_sandbox("mount", "--bind", "-o", "ro", source, target)
        stack.callback(self._in_sandbox, "umount", "--lazy", target)

    def _in_sandbox(self, *command):
        with self._sandbox.spawn(*command, stderr=subprocess.PIPE, text=True) as process:
            complaint = process.stderr.read()
        if process.returncode:
            raise LabError(f"exit {process.returncode} from {command}:\n{complaint}")

    def _start(self, stack, name):
        node = Node(self._sandbox, name)
        node.boot(self.folder, f"{self._cgroup}-{name}")
        stack.callback(node.power_off)
        node.wait_until_up()
        return node

    def _all_idle(self):
        for node in self.nodes.values():
            node.wait_until_up()
        return self.run("sinfo --noheader --partition=lab --Node --format=%t").split() == ["idle"] * len(self.nodes)


class Node(Host):
    def __init__(self, sandbox, name):
        super().__init__(sandbox, [ADDRESSES[name]])
        self.name = name
        self.tmp = self.folder / "tmp"
        self._shared = sorted({Path(path) for path in (sandbox.folder, REPOSITORY, sys.prefix, sys.base_prefix)})

    def boot(self, cluster, cgroup):
        sh('install -d "$1/bin"; install -d -m 1777 "$1/tmp"', self.folder)
        if self.name in GPUS:
            script = NVIDIA_SMI.format(model=GPUS[self.name][1], serial=self.name[-1])
            _write(self.folder, {"bin/nvidia-smi": script}, 0o755)
        self._boot(GUEST / "slurm-node.sh", self.name, cluster, cgroup, *self._shared, firewall=firewall.OPEN)

    def power_off(self):
        """Return once all its processes are gone, since their cgroups cannot be removed before."""
        if self.exit_status is None:
            sh("pkill --signal KILL --parent $1 || true", self._process.pid)
            self._process.wait()

    def files(self):
        """What is in its /tmp, apart from where the shared folders are mounted."""
        mounts = {path.parts[2] for path in self._shared if path.is_relative_to("/tmp")}
        return sorted(path for path in self.tmp.iterdir() if path.name not in mounts)

    def processes(self):
        """The command lines of all that runs on it, apart from its first process and Slurm's daemons."""
        rows = [line.split(None, 2) for line in self.run("exec ps -e -ww -o ppid=,comm=,args=").splitlines()]
        # The first process has no parent on the node, and nor has `ps`.
        return [
            command
            for parent, name, command in rows
            if parent != "0" and name not in ("slurmd", "slurmstepd") and not command.endswith("<defunct>")
        ]

    def _first_process(self):
        signs = ["slurmd started"] if self.name in GPUS else ["Server listening", "Running as primary controller"]
        return descendant(self._process.pid, 1) if all(sign in self.console for sign in signs) else None


def _apptainer():
    return cached("apptainer", APPTAINER, lambda folder: sh(APPTAINER, cwd=folder, umask=0o22)) / "apptainer"


def _write(folder, files, mode):
    for name, text in files.items():
        sh('install -D -m "$1" /dev/stdin "$2"', f"{mode:o}", folder / name, input=text)
