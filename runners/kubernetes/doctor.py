"""What `doctor` asks of a cluster. It only reads and makes dry runs, and says so where it has no right to."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.runner import KindOfJob
from dlmatrix.runners.cluster.scheduler import QueueFull
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.executor.runner import DoctorCheck, NotChecked
from dlmatrix.runners.kubernetes import pod_security
from dlmatrix.runners.kubernetes.kubectl import AlreadyExists, Kubectl, NotAllowed, NotFound, Object
from dlmatrix.runners.kubernetes.manifests import job_manifest, kueue_queue, owned_manifests
from dlmatrix.runners.kubernetes.node_fit import why_no_node_fits
from dlmatrix.runners.support.errors import NoVerdict

# The least role: verbs by resource. The guide has it as a manifest.
RIGHTS = {
    "jobs.batch": ("create", "get", "list", "delete"),
    "pods": ("get", "list"),
    "pods/exec": ("create", "get"),
    "pods/log": ("get",),
    "events": ("list",),
    "secrets": ("create",),
    "services": ("create",),
}
_FOR_DOCTOR = "dlmatrix's guide to Kubernetes has the rights that doctor needs."
_AUTOSCALERS_APIS = ("karpenter.sh", "auto.gke.io", "autoscaling.x-k8s.io")
_OPTIONS = "Check --service-account, --node-selector and --pod-template, and what `plan --verbose` shows."


def _not_checked(reason: str) -> str:
    raise NotChecked(reason)


class Doctor:
    """One namespace, as a run with these settings would meet it."""

    def __init__(
        self, kubectl: Kubectl, run_id: str, settings: KubernetesSettings, user_of: Callable[[str], str | None]
    ) -> None:
        """`user_of` gives an image's USER, if its registry tells."""
        self._kubectl = kubectl
        self._run_id = run_id
        self._settings = settings
        self._user_of = user_of
        self._is_restricted = False

    def checks(self, kinds: Sequence[KindOfJob]) -> Iterator[DoctorCheck]:
        template = self._settings.pod_template
        yield DoctorCheck("rights", self._check_rights)
        for name in self._secret_names():
            yield DoctorCheck(f"Secret {name}", partial(self._check_secret, name))
        for name in self._names_under("configMap", "configMapRef", "configMapKeyRef"):
            yield DoctorCheck(f"ConfigMap {name}", partial(self._find, "configmaps", name))
        if unseen := self._unseen_parts():
            yield DoctorCheck("the rest of the template", partial(_not_checked, f"only a pod shows {unseen}."))
        for claim in template.find("claimName"):
            yield DoctorCheck(f"claim {claim['claimName']}", partial(self._find, "pvc", str(claim["claimName"])))
        if queue := kueue_queue(self._settings):
            yield DoctorCheck(f"Kueue's queue {queue}", partial(self._find, "localqueues.kueue.x-k8s.io", queue))
        for kind in kinds:
            request = kind.job.request
            yield DoctorCheck(f"a Job of {request}", partial(self._check_admission, kind.job), kind.is_required)
            yield DoctorCheck(f"a node for {request}", partial(self._check_nodes, kind.job), kind.is_required)

    def user_checks(self, uri: str, is_required: bool) -> Iterator[DoctorCheck]:
        """To be asked for once `checks` have run, which find out whether the namespace is restricted."""

        def check() -> str:
            if (user := self._user_of(uri)) is None:
                raise NotChecked("root is forbidden, and the registry does not tell an image's user.")
            pod_security.require_other_than_root(uri, user)
            return f"{user} may run where root is forbidden"

        template = self._settings.pod_template
        forbids_root = self._is_restricted or any(context.get("runAsNonRoot") for context in template.security_contexts)
        if forbids_root and template.user is None:
            yield DoctorCheck(f"the user of {uri}", check, is_required)

    def _check_rights(self) -> str:
        missing = []
        for resource, verbs in RIGHTS.items():
            missing += [f"{verb} {resource}" for verb in verbs if not self._may(verb, resource)]
        if missing:
            raise NoVerdict(f"You may not {', '.join(missing)}. Ask for the role in dlmatrix's guide to Kubernetes.")
        return "you have all that a run needs"

    def _may(self, verb: str, resource: str) -> bool:
        kind, _, part = resource.partition("/")
        try:
            self._kubectl.run("auth", "can-i", verb, kind, f"--subresource={part}")
        except NoVerdict:
            return False
        return True

    def _secret_names(self) -> list[str]:
        template = self._settings.pod_template
        names = [*self._settings.pull_secret]
        names += [entry.get("name") for entry in template.spec.get("imagePullSecrets") or ()]
        names += [volume["secretName"] for volume in template.find("secretName") if not volume.get("optional")]
        names += self._names_under("secretRef", "secretKeyRef")
        return list(dict.fromkeys(str(name) for name in names if name))

    def _names_under(self, *keys: str) -> list[str]:
        """The objects that the template refers to by these keys, and cannot do without."""
        references = [part[key] for key in keys for part in self._settings.pod_template.find(key)]
        required = [one for one in references if isinstance(one, dict) and not one.get("optional")]
        return list(dict.fromkeys(str(one["name"]) for one in required if one.get("name")))

    def _unseen_parts(self) -> str:
        parts = []
        if self._settings.pod_template.spec.get("initContainers"):
            parts.append("whether the init containers' images can be pulled")
        if self._names_under("secretKeyRef", "configMapKeyRef"):
            parts.append("whether each Secret and ConfigMap has the key that is named")
        return ", and ".join(parts)

    def _check_secret(self, name: str) -> str:
        # A dry run of making it tells whether it is there, so nobody needs the right to read Secrets.
        try:
            self._kubectl.try_out({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
        except AlreadyExists:
            return "it is there"
        except NoVerdict as problem:
            raise NotChecked(str(problem)) from None
        raise NoVerdict(f"There is no Secret {name} in {self._kubectl}. Create it, or correct its name.")

    def _find(self, resource: str, name: str) -> str:
        try:
            self._kubectl.run("get", "--output=name", "--", resource, name)
        except NotAllowed:
            raise NotChecked(f"you may not get {resource}. {_FOR_DOCTOR}") from None
        except NotFound as problem:
            raise NoVerdict(f"{problem} Create it in {self._kubectl}, or correct its name.") from None
        return "it is there"

    def _check_admission(self, job: JobDescription) -> str:
        if not self._is_restricted:
            try:
                return self._admit(job)
            except NoVerdict as refusal:
                if not pod_security.asks_for_restricted(str(refusal)):
                    raise
            self._is_restricted = True
        return f"{self._admit(replace(job, is_restricted=True))}, under restricted Pod Security"

    def _admit(self, job: JobDescription) -> str:
        """A Job is accepted even if its pods will not be, so the pod is tried too."""
        manifest = job_manifest(job, self._run_id, self._settings)
        template = manifest["spec"]["template"]
        pod = {**template, "apiVersion": "v1", "kind": "Pod", "metadata": {**template["metadata"], "name": "dlmatrix"}}
        try:
            warnings = self._kubectl.try_out({**manifest, "metadata": {**manifest["metadata"], "name": "dlmatrix"}})
            for owned in owned_manifests(job, uid="0"):
                self._kubectl.try_out({**owned, "metadata": {"name": "dlmatrix"}})
            if self._may_create_pods:
                self._kubectl.try_out(pod)
                if job.request.nodes > 1:
                    return "the cluster would accept each pod, though a quota may not have room for all at once"
                return "the cluster would accept it"
        except QueueFull as refusal:
            raise NotChecked(f"a run would wait for the quota, which is in use. {refusal}") from None
        except NoVerdict as refusal:
            raise NoVerdict(f"{refusal} {_OPTIONS}") from None
        # Other warnings are harmless, such as that GKE Autopilot has filled in resources.
        if violations := [warning for warning in warnings if "PodSecurity" in warning]:
            raise NoVerdict(f"The pod {violations[0]}. {_OPTIONS}")
        raise NotChecked(
            "the cluster would accept the Job. Its pod's service account, runtime class, priority and quota take a dry "
            f"run of `create pods`, which you may not do. {_FOR_DOCTOR}"
        )

    @cached_property
    def _may_create_pods(self) -> bool:
        return self._may("create", "pods")

    def _check_nodes(self, job: JobDescription) -> str:
        if self._nodes is None:
            raise NotChecked(f"you may not list nodes. {_FOR_DOCTOR}")
        pod = job_manifest(job, self._run_id, self._settings)["spec"]["template"]["spec"]
        # Kueue adds the tolerations of a flavor, and a runtime class its own.
        is_added_to = bool(kueue_queue(self._settings) or pod.get("runtimeClassName"))
        if not (lack := why_no_node_fits(pod, self._nodes, may_gain_tolerations=is_added_to)):
            return "the cluster has one"
        if self._has_autoscaler:
            raise NotChecked(f"the cluster's autoscaler may add one. {lack}")
        raise NoVerdict(lack)

    @cached_property
    def _nodes(self) -> list[Object] | None:
        with suppress(NotAllowed):
            return self._kubectl.get("nodes")
        return None

    @cached_property
    def _has_autoscaler(self) -> bool:
        groups = json.loads(self._kubectl.run("get", "--raw=/apis"))["groups"]
        if any(group["name"] in _AUTOSCALERS_APIS for group in groups):
            return True
        with suppress(NoVerdict):
            replace(self._kubectl, namespace="kube-system").run("get", "configmap", "cluster-autoscaler-status")
            return True
        return False
