"""moto, in a process of its own on the lab's loopback, so that every lab has its own account."""

import http.client
import json
import sys
import threading
from contextlib import closing

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.lab import amis
from tests.lab.shell import LabError, wait_for
from tests.lab.wire import ApiError

PORT = 4566

_session = boto3.Session()
_session_lock = threading.Lock()


def make_client(service, region, url, access_key):
    """A client that never retries, and looks for neither credentials nor a proxy."""
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    with _session_lock:
        return _session.client(
            service,
            region,
            endpoint_url=url,
            aws_access_key_id=access_key,
            aws_secret_access_key="lab",
            config=config,
        )


class MotoServer:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._clients = {}
        self._log = sandbox.folder / "moto.log"
        images = sandbox.folder / "amis.json"
        images.write_text(json.dumps(amis.for_moto()))
        env = {"MOTO_AMIS_PATH": str(images), "AWS_EC2_METADATA_DISABLED": "true"}
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", PORT]
        with self._log.open("w") as log:
            self._process = sandbox.spawn(*command, env=env, stdout=log, stderr=log)
        wait_for(self._listening)

    def reset(self):
        self.forward("POST", "/moto-api/reset", {}, b"")

    def ec2(self, region, action, **params):
        if region not in self._clients:
            self._clients[region] = make_client("ec2", region, f"http://127.0.0.1:{PORT}", "lab")
        try:
            with self._sandbox.entered():
                return getattr(self._clients[region], xform_name(action))(**params)
        except ClientError as error:
            detail, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise ApiError(detail["Code"], detail["Message"], status) from None

    def forward(self, method, path, headers, body):
        with self._sandbox.entered(), closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            hop_by_hop = ("connection", "date", "server", "transfer-encoding")
            headers = {name.title(): value for name, value in response.getheaders() if name.lower() not in hop_by_hop}
            return response.status, headers, response.read()

    def _listening(self):
        if self._process.poll() is not None:
            raise LabError(f"moto did not start:\n{self._log.read_text()}")
        return "Running on" in self._log.read_text()
