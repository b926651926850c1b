"""A real registry, open to all, and a door to it that asks for ECR's token under ECR's host names."""

import base64
import hashlib
import http.client
import json
import shutil
from contextlib import closing
from dataclasses import dataclass

from tests.lab.sandbox import CONTROL
from tests.lab.shell import LabError, wait_for
from tests.lab.web import Handler, WebServer

PORT = 5000
OPEN_REGISTRY = f"{CONTROL}:{PORT}"
ACCOUNT = "123456789012"
PASSWORD = f"{ACCOUNT}-auth-token"  # what moto's GetAuthorizationToken hands out
REGIONS = ["us-west-2", "us-east-1", "us-east-2", "eu-west-1", "eu-central-1"]
ECR_HOSTS = [
    f"{account}.dkr.ecr.{region}.amazonaws.com"
    for account in ("763104351884", "520713654638", ACCOUNT)
    for region in REGIONS
]
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"


@dataclass
class Pull:
    repository: str


class Registry:
    def __init__(self, sandbox, faults):
        self.faults = faults
        self._sandbox = sandbox
        self._storage = sandbox.folder / "registry/docker/registry/v2"
        config = sandbox.folder / "registry.json"
        settings = {
            "version": "0.1",
            "http": {"addr": OPEN_REGISTRY},
            "storage": {"filesystem": {"rootdirectory": str(sandbox.folder / "registry")}},
        }
        config.write_text(json.dumps(settings))
        self._log = sandbox.folder / "registry.log"
        with self._log.open("w") as log:
            sandbox.spawn("docker-registry", "serve", config, stdout=log, stderr=log)
        with sandbox.entered():
            self._door = WebServer((CONTROL, 80), _EcrDoor, self)
        wait_for(lambda: "listening on" in self._log.read_text())

    def close(self):
        self._door.close()

    def reset(self):
        shutil.rmtree(self._storage / "repositories", ignore_errors=True)

    def publish(self, image, repository, tag):
        # Linking blobs into the registry's storage saves uploading a gigabyte.
        for digest, file in image.blobs.items():
            hexdigest = digest.removeprefix("sha256:")
            blob = self._storage / "blobs/sha256" / hexdigest[:2] / hexdigest
            layer = self._storage / "repositories" / repository / "_layers/sha256" / hexdigest
            if not (blob / "data").exists():
                blob.mkdir(parents=True, exist_ok=True)
                (blob / "data").unlink(missing_ok=True)  # an earlier test's link, whose file has gone with that test
                (blob / "data").symlink_to(file)
            layer.mkdir(parents=True, exist_ok=True)
            (layer / "link").write_text(digest)
        status, body = self._manifests("PUT", repository, tag, image.manifest)
        if status != 201:
            raise LabError(f"the registry refused {repository}:{tag}: {body}")

    def publish_index(self, images, repository, tag):
        """Publishes images, by their architectures, under one tag. Gives the digest of the whole."""
        entries = []
        for architecture, image in images.items():
            self.publish(image, repository, f"{tag}-{architecture}")
            described = {"mediaType": MANIFEST, "size": len(image.manifest), "digest": _digest(image.manifest)}
            entries.append(described | {"platform": {"os": "linux", "architecture": architecture}})
        index = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).encode()
        status, body = self._manifests("PUT", repository, tag, index, INDEX)
        if status != 201:
            raise LabError(f"the registry refused {repository}:{tag}: {body}")
        return _digest(index)

    def manifest(self, repository, tag_or_digest):
        """The manifest, or None if there is no such image."""
        status, body = self._manifests("GET", repository, tag_or_digest)
        return body if status == 200 else None

    def tags(self, repository):
        return [folder.name for folder in (self._storage / "repositories" / repository).glob("_manifests/tags/*")]

    def _manifests(self, method, repository, reference, body=None, kind=MANIFEST):
        headers = {"Accept": kind, "Content-Type": kind}
        with self._sandbox.entered(), closing(http.client.HTTPConnection(CONTROL, PORT)) as connection:
            connection.request(method, f"/v2/{repository}/manifests/{reference}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()


def _digest(manifest):
    return f"sha256:{hashlib.sha256(manifest).hexdigest()}"


class _EcrDoor(Handler):
    def do_GET(self):
        repository, is_pull, _ = self.path.removeprefix("/v2/").partition("/manifests/")
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"AWS:{PASSWORD}".encode()).decode():
            self.reply(401, {"WWW-Authenticate": 'Basic realm="ecr"'}, b"Not Authorized\n")
        elif self.path == "/v2/":
            self.reply(200, {})
        elif is_pull and self.server.owner.faults.take("deny_pull", Pull(repository)):
            message = f"User is not authorized to perform: ecr:BatchGetImage on resource: {repository}"
            body = json.dumps({"errors": [{"code": "DENIED", "message": message}]})
            self.reply(403, {"Content-Type": "application/json"}, body.encode())
        else:
            self.reply(307, {"Location": f"http://{OPEN_REGISTRY}{self.path}"})

    do_HEAD = do_GET
