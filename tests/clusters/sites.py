"""A user with a project and a cluster, who has no more rights there than the guide asks for."""

import json

import pytest

from tests.clusters import kubernetes_lab, slurm_lab
from tests.guides import blocks
from tests.lab.shell import wait_for
from tests.project import CELL, Project


def only_on(name):
    return pytest.mark.parametrize("running", [name], indirect=True)


class Site:
    def __init__(self, lab, cluster):
        self.lab = lab
        self.cluster = cluster
        self.project = Project(lab.home / "project", lab)
        self.use("busybox", "toy:1")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def use(self, image, name, processor="cpu", framework="toy", version="1.0.0"):
        """Publishes an image, and makes it the project's only one."""
        self.uri = self.lab.publish(image, name, ecr=False)
        self.project.images = [f"Image({framework!r}, {version!r}, {processor!r}, uri={self.uri!r})"]

    def start(self, *flags, session=CELL, env=None, **options):
        return self.project.start("-s", session, "--", *self.flags, *flags, env=self.env | (env or {}), **options)

    def run(self, *flags, **options):
        return self.project.finish(self.start(*flags, **options))


class KubernetesSite(Site):
    name = "kubernetes"
    cluster_type = kubernetes_lab.Kubernetes
    obstacle = staticmethod(kubernetes_lab.obstacle)
    flags = ("--on", "kubernetes")
    t4_node, a100_node = "node1", "node2"

    def __enter__(self):
        self.env = self.cluster.environment
        role, _ = blocks("kubernetes.md", "yaml", "The least role")
        self.cluster.kubectl("create", "--filename=-", input=role)
        self.cluster.kubectl("create", "rolebinding", "dlmatrix", "--role=dlmatrix", f"--user={kubernetes_lab.USER}")
        wait_for(lambda: not self.lab.run("kubectl", "get", "jobs", env=self.env).returncode)
        return self

    def __exit__(self, *exception):
        self.cluster.kubectl("delete", "role,rolebinding", "dlmatrix", "--ignore-not-found")
        kinds = "rolebinding,clusterrole,clusterrolebinding"
        self.cluster.kubectl("delete", kinds, "dlmatrix-doctor", "dlmatrix-nodes", "--ignore-not-found")

    def add_doctors_rights(self):
        _, roles = blocks("kubernetes.md", "yaml", "The least role")
        self.cluster.kubectl("create", "--filename=-", input=roles)
        for kind, name in {"rolebinding": "dlmatrix-doctor", "clusterrolebinding": "dlmatrix-nodes"}.items():
            self.cluster.kubectl("create", kind, name, f"--clusterrole={name}", f"--user={kubernetes_lab.USER}")
        wait_for(lambda: not self.lab.run("kubectl", "get", "nodes", env=self.env).returncode)

    def jobs(self):
        return [job["metadata"]["name"] for job in self.cluster.get("jobs")]

    def running_jobs(self):
        return [pod["metadata"]["name"] for pod in self.cluster.get("pods") if pod["status"]["phase"] == "Running"]

    def leftovers(self):
        return self.cluster.leftovers()

    def end_the_running_job(self):
        """Evicts its pod, as draining a node does."""
        [pod] = [pod["metadata"] for pod in self.cluster.get("pods") if "deletionTimestamp" not in pod["metadata"]]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["name"]}}
        path = f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/eviction"
        self.cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))
        return "EvictionByEvictionAPI"

    def fill(self):
        """Takes all the GPUs, and gives what frees them."""
        container = {"name": "main", "image": self.uri, "command": ["sleep", "9999"]}
        container["resources"] = {"limits": kubernetes_lab.GPUS}
        for node in self.cluster.nodes:
            spec = {"containers": [container], "nodeName": node, "terminationGracePeriodSeconds": 0}
            manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"busy-{node}"}, "spec": spec}
            self.cluster.kubectl("create", "--filename=-", input=json.dumps(manifest))
        return lambda: self.cluster.kubectl("delete", "pods", *(f"busy-{node}" for node in self.cluster.nodes))


class SlurmSite(Site):
    """An ordinary user, who reaches the login node by SSH."""

    name = "slurm"
    cluster_type = slurm_lab.Slurm
    obstacle = staticmethod(slurm_lab.obstacle)
    flags = ("--on", "slurm", "--host", "login")
    t4_node, a100_node = "n1", "n2"

    def __enter__(self):
        self.env = {}
        self.cluster.add_login()
        return self

    def move_to_the_login_node(self):
        self.flags, self.env = ("--on", "slurm"), self.cluster.environment

    def jobs(self):
        return [name for name in self.cluster.jobs() if name != "busy"]

    def running_jobs(self):
        return self.cluster.leftovers()

    def leftovers(self):
        homes = (self.cluster.user_home, self.lab.home)
        folders = [str(folder) for home in homes for folder in home.glob(".cache/dlmatrix/runs/*")]
        return self.cluster.leftovers() + folders

    def end_the_running_job(self):
        self.cluster.run(f"scancel --user={slurm_lab.USER}")
        return "CANCELLED"

    def fill(self):
        """Takes all the GPUs, and gives what frees them."""
        self.cluster.run(
            "cd /; sbatch --job-name=busy --nodes=2 --gres=gpu:2 --mem=10 -o /dev/null --wrap 'sleep 9999'"
        )
        wait_for(lambda: "RUNNING" in self.cluster.run("squeue --name=busy --format=%T"))
        return lambda: self.cluster.run("scancel --name=busy")


SITES = {site.name: site for site in (KubernetesSite, SlurmSite)}
