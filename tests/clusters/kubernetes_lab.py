"""A real Kubernetes on the lab's network: a control plane, and two nodes with two fake GPUs each.

with Lab() as lab, Kubernetes(lab) as cluster:
    cluster.kubectl("create", "rolebinding", "tester", "--clusterrole=edit", "--user=tester")
    lab.run("kubectl", "get", "pods", env=cluster.environment)
    assert not cluster.leftovers()
"""

import json
import os
import secrets
import shutil
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from tests.lab import firewall, images
from tests.lab.cache import cached
from tests.lab.host import Host, descendant
from tests.lab.lab import obstacle as lab_obstacle
from tests.lab.registry import ECR_HOSTS, OPEN_REGISTRY
from tests.lab.sandbox import CONTROL, SYSTEM_PATH
from tests.lab.shell import LabError, sh, wait_for

GUEST = Path(__file__).parent / "guest"
CNI_PLUGINS = Path("/usr/lib/cni")
NAMESPACE = "checks"
USER = "tester"
PAUSE = "lab.test/pause:1"
GPUS = {"nvidia.com/gpu": "2"}
POD_SECURITY = "pod-security.kubernetes.io"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
WORKLOADS = "jobs,pods,secrets,services"
# What a test may add to the cluster as a whole. `create` labels it, so that `reset` finds it.
ADDITIONS = (
    "persistentvolumeclaims,persistentvolumes,priorityclasses,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings,mutatingadmissionpolicies,mutatingadmissionpolicybindings"
)

NVIDIA_SMI = """#!/bin/sh
case $* in
-L) echo "GPU 0: Tesla T4 (UUID: GPU-0)" ;;
--query-gpu=driver_version*) echo 550.54.15 ;;
"") echo "| NVIDIA-SMI 550.54.15     Driver Version: 550.54.15     CUDA Version: 12.4     |" ;;
*) echo "The lab's nvidia-smi does not know $*" >&2; exit 2 ;;
esac
"""

# Sandbox.addresses() gives out nothing from 198.18.64.0/18.
SERVICES = "198.18.64.0/24"
NODES = {
    "node1": {"gpu": "Tesla-T4", "pods": "198.18.65.0/24"},
    "node2": {"gpu": "NVIDIA-A100-SXM4-40GB", "pods": "198.18.66.0/24"},
}

# The programs need nothing else from their prefix, so they still work once the folder is renamed.
INSTALL = """
micromamba create --quiet --yes --prefix "$PWD/conda" --channel conda-forge \
    kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 coredns=1.8.4
mkdir client
ln -s ../conda/bin/kubectl client/
"""

# One key serves the API server, signs for service accounts, and is the kubelets' only client.
CERTIFICATE = """
openssl req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=lab -addext "subjectAltName=IP:$1" \
    -keyout key.pem -out cert.pem
"""

COREFILE = """
cluster.local {
    errors
    kubernetes cluster.local {
        kubeconfig kubeconfig lab
    }
}
"""

# A request is logged as it arrives, so that a watch or a followed log counts while it is still open.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
    "rules": [{"level": "Metadata", "users": [USER]}],
}

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would write to the machine's /opt

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true  # its profile would be loaded machine-wide
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
registry = {{ config_path = "{folder}/registries" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{ runtime_type = "io.containerd.runc.v2" }}
nvidia = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{folder}/nvidia-runtime" }} }}
"""


def obstacle():
    """Why this machine cannot run a cluster, or None if it can."""
    if reason := lab_obstacle():
        return reason
    missing = [name for name in ("containerd", "ctr", "openssl", "runc") if not shutil.which(name, path=SYSTEM_PATH)]
    if not (CNI_PLUGINS / "bridge").exists():
        missing.append("containernetworking-plugins")
    if missing:
        return f"the lab's Kubernetes needs {', '.join(missing)}: run .ci/install-clusters"
    if not shutil.which("micromamba"):
        return "the lab's Kubernetes needs micromamba"
    if not Path("/sys/fs/cgroup/memory/memory.limit_in_bytes").exists():
        return "the lab's Kubernetes needs cgroup v1"
    return None


class Kubernetes:
    def __init__(self, lab):
        self._sandbox = lab.sandbox
        self._old_requests = 0
        self._usual_devices = []

    def __enter__(self):
        self._programs = cached("kubernetes", INSTALL, lambda folder: sh(INSTALL, cwd=folder))
        with ExitStack() as stack:
            self.control = ControlPlane(self._sandbox, self._programs / "conda/bin")
            stack.callback(self.control.power_off)
            self.nodes = {}
            for name, traits in NODES.items():
                self.nodes[name] = Node(self.control, name, **traits)
                stack.callback(self.nodes[name].power_off)
            self._set_up()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *exception):
        self._close()

    @property
    def environment(self):
        """What makes the product the user `tester`, who has no rights until a test binds a role."""
        return {
            "KUBECONFIG": str(self.control.folder / "tester.kubeconfig"),
            "PATH": f"{self._programs / 'client'}{os.pathsep}{os.environ['PATH']}",
        }

    def kubectl(self, *args, input=None):
        """Run kubectl as the administrator, and return its output. No outage of the lab's stops it."""
        return self.control.kubectl(*args, input=input)

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def requests(self):
        """The audit entry of each request by `tester` since the last reset, with its `time` as in time.time()."""
        *lines, _unfinished = (self.control.folder / "audit.log").read_text().split("\n")
        entries = map(json.loads, lines[self._old_requests :])
        return [entry | {"time": _seconds(entry["requestReceivedTimestamp"])} for entry in entries]

    def leftovers(self):
        """Every job, pod, secret and service in the namespace, as `kind/name`."""
        return [f"{item['kind'].lower()}/{item['metadata']['name']}" for item in self.get(WORKLOADS)]

    def reset(self):
        """Empty the namespace. Roles and their bindings stay, and so do the images on the nodes."""
        kinds = f"{WORKLOADS},resourcequotas,limitranges"

        def emptied():
            # Again each time, since a job may make one more pod as it goes.
            self.kubectl("delete", kinds, "--all", "--now", "--wait=false")
            return not self.get(kinds)

        wait_for(emptied)
        self.kubectl("delete", "events", "--all", "--wait=false")
        self.kubectl("delete", ADDITIONS, "--selector=lab=added")
        self.kubectl(
            "delete", "configmap", "cluster-autoscaler-status", "--namespace=kube-system", "--ignore-not-found"
        )
        self.kubectl("label", "namespace", NAMESPACE, *(f"{POD_SECURITY}/{mode}-" for mode in ("enforce", "warn")))
        while self._usual_devices:
            self._advertise(*self._usual_devices.pop())
        self._old_requests += len(self.requests())

    def create(self, version, kind, name, **fields):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": {"lab": "added"}}}
        self.kubectl("create", "--filename=-", input=json.dumps(manifest | fields))

    def enforce(self, level):
        """Set the namespace's level of Pod Security."""
        self.kubectl("label", "namespace", NAMESPACE, f"{POD_SECURITY}/enforce={level}")

    def give(self, node, devices):
        """Advertise these devices on a node until the next reset, as a device plugin would."""
        self._usual_devices.append((node, {name: GPUS.get(name) for name in devices}))
        self._advertise(node, devices)

    def _advertise(self, node, devices):
        status = json.dumps({"status": {"capacity": devices, "allocatable": devices}})
        self.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "--patch", status)

    def tell_of(self, kind, name, reason, message):
        """Record an event, as an autoscaler or Kueue would."""
        about = {"kind": kind, "name": name, "namespace": NAMESPACE}
        self.create("v1", "Event", f"lab-{secrets.token_hex(4)}", involvedObject=about, reason=reason, message=message)

    @contextmanager
    def added_node(self, name, gpus):
        """Boot one more node. As in a cloud, it is ready before it has its GPUs."""
        node = Node(self.control, name, "Tesla-T4", "198.18.67.0/24")
        try:
            self._insist("wait", f"node/{name}", "--for=condition=Ready", "--timeout=5s")
            self._advertise(name, {"nvidia.com/gpu": str(gpus)})
            yield
        finally:
            node.power_off()
            self.kubectl("delete", "node", name, "--ignore-not-found")

    def suspend_queued_jobs(self):
        """Suspend each new Job that names a queue, as Kueue's webhook does. The test then admits it."""
        patch = {"expression": "Object{spec: Object.spec{suspend: true}}"}
        spec = {
            "matchConditions": [{"name": "queued", "expression": f"'{QUEUE_LABEL}' in object.metadata.labels"}],
            "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": patch}],
            "reinvocationPolicy": "Never",
        }
        self._add_policy("v1beta1", "Mutating", "kueue", spec)
        wait_for(lambda: json.loads(self._try_a_job({}))["spec"]["suspend"])

    def imitate_autopilot(self):
        """Warn of every Job and refuse GPUs without a selector, as GKE Autopilot does, and have its autoscaler."""
        pod = "object.spec.template.spec"
        has_no_gpu = f"!('nvidia.com/gpu' in {pod}.containers[0].resources.limits)"
        has_selector = f"has({pod}.nodeSelector) && 'cloud.google.com/gke-accelerator' in {pod}.nodeSelector"
        refusal = "When requesting 'nvidia.com/gpu', you must specify node selector 'cloud.google.com/gke-accelerator'"
        rules = {
            "Warn": {"expression": "false", "message": "Autopilot updated Job: defaulted unspecified resources"},
            "Deny": {"expression": f"{has_no_gpu} || ({has_selector})", "message": refusal},
        }
        for action, rule in rules.items():
            self._add_policy("v1", "Validating", action.lower(), {"validations": [rule]}, validationActions=[action])
        self.kubectl("create", "configmap", "cluster-autoscaler-status", "--namespace=kube-system")

        def is_in_force():
            try:
                self._try_a_job(GPUS)
            except LabError as error:
                return refusal in str(error)

        wait_for(is_in_force)

    def _add_policy(self, version, kind, name, spec, **binding):
        rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}
        version = f"admissionregistration.k8s.io/{version}"
        spec = {**spec, "matchConstraints": {"resourceRules": [rule]}, "failurePolicy": "Fail"}
        self.create(version, f"{kind}AdmissionPolicy", name, spec=spec)
        self.create(version, f"{kind}AdmissionPolicyBinding", name, spec={"policyName": name, **binding})

    def _try_a_job(self, limits):
        pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a", "resources": {"limits": limits}}]}
        metadata = {"name": "trial", "labels": {QUEUE_LABEL: "any"}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}}
        return self.kubectl("create", "--filename=-", "--dry-run=server", "--output=json", input=json.dumps(job))

    def forget_images(self):
        """Make the nodes pull again. A node that has an image asks the registry for neither it nor a login."""
        for node in self.nodes.values():
            node.forget_images()

    def _set_up(self):
        self._insist("create", "namespace", NAMESPACE)
        self.create("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia")
        for name in self.nodes:
            self._insist("wait", f"node/{name}", "--for=condition=Ready", "--timeout=5s")
            self._advertise(name, GPUS)
        self._insist("get", "serviceaccount/default", "configmap/kube-root-ca.crt")
        wait_for(lambda: not any(node["spec"].get("taints") for node in self.get("nodes")))

    def _insist(self, *args):
        """Repeat a kubectl command until the cluster is far enough up for it to work."""
        hosts = [self.control, *self.nodes.values()]

        def worked():
            for host in hosts:
                host.wait_until_up()  # raises if it went down
            try:
                return self.kubectl(*args)
            except LabError:
                return None

        try:
            wait_for(worked, timeout=300)
        except TimeoutError:
            consoles = "".join(f"\n{host.name}:\n{host.console[-3000:]}" for host in hosts)
            raise LabError(f"kubectl {' '.join(args)} never worked{consoles}") from None


class _Member(Host):
    def __init__(self, sandbox, name):
        *_, self.address = sandbox.addresses()
        super().__init__(sandbox, [self.address])
        self.name = name

    def _first_process(self):
        return descendant(self._process.pid, 1) if "booted" in self.console else None


class ControlPlane(_Member):
    def __init__(self, sandbox, programs):
        super().__init__(sandbox, "control")
        self.programs = programs
        self.certificate = self.folder / "cert.pem"
        sh(CERTIFICATE, self.address, cwd=self.folder)
        admin, tester = secrets.token_hex(), secrets.token_hex()
        self.kubeconfig = self._kubeconfig("admin", admin)
        self._write(
            {
                "tokens.csv": f"{admin},admin,1,system:masters\n{tester},{USER},2\n",
                "kubeconfig": self.kubeconfig,
                "tester.kubeconfig": self._kubeconfig(USER, tester),
                "audit.json": json.dumps(AUDIT_POLICY),
                "audit.log": "",
                "Corefile": COREFILE,
            }
        )
        self.folder.chmod(0o700)
        self._boot(GUEST / "kubernetes-control.sh", programs, self.address, SERVICES, firewall=firewall.OPEN)

    def kubectl(self, *args, input=None):
        command = ["nsenter", f"--target={self._process.pid}", "--net", self.programs / "kubectl", *args]
        env = {"PATH": SYSTEM_PATH, "HOME": str(self.folder), "KUBECONFIG": str(self.folder / "kubeconfig")}
        return sh('exec "$@"', *command, input=input or "", env=env)

    def _kubeconfig(self, user, token):
        cluster = {"server": f"https://{self.address}:6443", "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user, "namespace": NAMESPACE}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
        }
        return json.dumps(config)


class Node(_Member):
    def __init__(self, control, name, gpu, pods):
        super().__init__(control.sandbox, name)
        self._write(
            {
                "kubeconfig": control.kubeconfig,
                "kubelet.json": json.dumps(_kubelet_config(control)),
                "containerd.toml": CONTAINERD.format(pause=PAUSE, plugins=CNI_PLUGINS, folder=self.folder),
                "nvidia-runtime": (GUEST / "nvidia-runtime.py").read_text(),
                "nvidia-smi": NVIDIA_SMI,
                "cni/lab.conflist": json.dumps(_network_config(pods)),
                "hosts": f"127.0.0.1 localhost\n{self.address} {name}\n{CONTROL} {' '.join(ECR_HOSTS)}\n",
                **{
                    f"registries/{host}/hosts.toml": f'server = "http://{host}"\n[host."http://{host}"]\n'
                    for host in (OPEN_REGISTRY, *ECR_HOSTS)
                },
            }
        )
        self.folder.chmod(0o700)
        for program in ("nvidia-runtime", "nvidia-smi"):
            (self.folder / program).chmod(0o755)
        labels, cgroup = f"nvidia.com/gpu.product={gpu}", f"{self.sandbox.cgroup}-{self.address}"
        args = [control.programs, name, self.address, labels, cgroup, _pause_archive()]
        self._boot(GUEST / "kubernetes-node.sh", *args, firewall=firewall.OPEN)

    def forget_images(self):
        ctr = "ctr --namespace k8s.io images"
        # An image's id is a name too. What a removed name leaves under its id, no pod asks for.
        self.run(f"{ctr} list --quiet | grep -v -e '^{PAUSE}$' -e '^sha256:' | xargs -r {ctr} remove")


def _kubelet_config(control):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(control.certificate)}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [control.address],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        # The machine's swap and the fullness of its disk are not the cluster's business.
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }


def _network_config(pods):
    ipam = {"type": "host-local", "subnet": pods}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": ipam}
    return {"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]}


def _pause_archive():
    """The image that holds a pod's namespaces open, as `docker save` would write it."""
    busybox = images.busybox().folder
    config = json.loads((busybox / "config").read_text()) | {"config": {"Cmd": ["/bin/sleep", "inf"]}}
    manifest = [{"Config": "config", "RepoTags": [PAUSE], "Layers": ["layer"]}]

    def build(folder):
        (folder / "config").write_text(json.dumps(config))
        (folder / "manifest.json").write_text(json.dumps(manifest))
        sh('tar -cf pause.tar config manifest.json -C "$1" layer', busybox, cwd=folder)

    return cached("pause", (config, manifest), build) / "pause.tar"


def _seconds(timestamp):
    return datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
