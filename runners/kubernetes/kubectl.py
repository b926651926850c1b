"""The user's own kubectl, so that every way of logging in to a cluster works as it does for them."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any

from dlmatrix.runners.cluster.scheduler import QueueFull, Unreachable
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.support.errors import NoVerdict

Object = dict[str, Any]
_REQUEST_SECONDS = 60
_SMALL_HEAP = ("GOGC=25", "GOMAXPROCS=2")  # there is a kubectl for each running check
_NO_ANSWER = re.compile(
    r"Unable to connect|connection to the server|connection (refused|reset|lost)|i/o timeout|unexpected EOF"
    r"|no route to host|deadline exceeded|\((InternalError|ServiceUnavailable|Timeout|TooManyRequests|Conflict)\)"
)


class AlreadyExists(NoVerdict):
    """An earlier request, whose answer was lost, has made the object."""


class NotAllowed(NoVerdict):
    """The user's role lacks a right."""


class NotFound(NoVerdict):
    """There is no such object."""


@dataclass(frozen=True)
class Kubectl:
    """One context and namespace. They hold for the whole run, even if the user switches to another meanwhile."""

    context: str | None  # None inside a pod, where kubectl needs no configuration
    namespace: str | None

    @classmethod
    def configured(cls, settings: KubernetesSettings) -> Kubectl:
        """Reads kubectl's configuration, and contacts nothing."""
        if not shutil.which("kubectl"):
            raise NoVerdict("--on kubernetes needs kubectl. Install it, and put it on your PATH.")
        try:
            config = json.loads(cls(settings.kube_context, None).run("config", "view", "--minify", "--output=json"))
            [context] = config["contexts"]
        except NoVerdict as problem:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not settings.kube_context:
                return cls(None, settings.namespace)
            raise NoVerdict(
                f"kubectl has no cluster to use. {problem} Set KUBECONFIG, or choose a context with --kube-context."
            ) from None
        return cls(context["name"], settings.namespace or context["context"].get("namespace", "default"))

    def __str__(self) -> str:
        namespace = f"namespace {self.namespace}" if self.namespace else "this pod's namespace"
        return f"{namespace} of {self.context}" if self.context else namespace

    def command(self, *arguments: str) -> list[str]:
        flags = {"context": self.context, "namespace": self.namespace}
        chosen = [f"--{name}={value}" for name, value in flags.items() if value]
        return ["env", *_SMALL_HEAP, "kubectl", *chosen, *arguments]

    def run(self, *arguments: str, stdin: str = "") -> str:
        """Gives what it printed. Raises Unreachable, QueueFull, one of the errors above, or else NoVerdict."""
        return self._call(*arguments, stdin=stdin).stdout

    def _call(self, *arguments: str, stdin: str) -> subprocess.CompletedProcess[str]:
        try:
            # In its own session, so that Ctrl-C does not cut a request short.
            done = subprocess.run(
                self.command(*arguments),
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_REQUEST_SECONDS,
                start_new_session=True,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"`kubectl {arguments[0]}` got no answer within {_REQUEST_SECONDS} s.") from None
        if done.returncode:
            raise _problem(arguments[0], done.stderr)
        return done

    def get(self, kind: str, *flags: str) -> list[Object]:
        """Objects of one kind, in one request."""
        return list(json.loads(self.run("get", kind, *flags, "--chunk-size=0", "--output=json"))["items"])

    def create(self, manifest: Object, *, is_strict: bool = False) -> str:
        """Gives the new object's uid. Unless `is_strict`, the server drops a field that it does not know."""
        # To be strict, kubectl first fetches the server's schema.
        flags = ["--filename=-", f"--validate={str(is_strict).lower()}", "--output=jsonpath={.metadata.uid}"]
        return self.run("create", *flags, stdin=json.dumps(manifest))

    def try_out(self, manifest: Object) -> list[str]:
        """A strict dry run of `create`, on the server. Gives its warnings."""
        done = self._call("create", "--filename=-", "--dry-run=server", "--validate=true", stdin=json.dumps(manifest))
        return re.findall(r"^Warning: (.+)", done.stderr, re.MULTILINE)


def is_quota_in_use(refusal: str) -> bool:
    """Whether it is for a quota that others hold, and will give back."""
    used = re.search(r"exceeded quota: .*used: (.+), limited: ", refusal)
    return bool(used and re.search(r"=(?!0\b)", used[1]))


def _problem(verb: str, said: str) -> NoVerdict:
    own_words = "\n".join(line for line in said.splitlines() if not re.match(r"[EWI]\d{4} |Warning: ", line))
    message = f"`kubectl {verb}` failed: {explain(own_words or said)}"
    if "(AlreadyExists)" in said:
        return AlreadyExists(message)
    if is_quota_in_use(said):
        return QueueFull(message)
    if "(Forbidden)" in said and " cannot " in said:
        return NotAllowed(f"{message} Ask for the role in dlmatrix's guide to Kubernetes, or check --namespace.")
    if "(NotFound)" in said:
        return NotFound(message)
    if "cannot be handled as a" in said:
        return NoVerdict(f"{message} Correct that field in --pod-template.")
    if _NO_ANSWER.search(said):
        return Unreachable(message)
    return NoVerdict(message)
