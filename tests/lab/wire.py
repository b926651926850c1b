"""The server's side of EC2's protocol, from botocore's model, so that the lab can think in boto3's dicts."""

import base64
import functools
from datetime import datetime
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session

STATUS = {
    "AuthFailure": 401,
    "UnauthorizedOperation": 403,
    "DryRunOperation": 412,
    "InsufficientInstanceCapacity": 500,
    "InsufficientVolumeCapacity": 500,
    "InternalError": 500,
    "InternalFailure": 500,
    "UnfulfillableCapacity": 500,
    "RequestLimitExceeded": 503,
    "ServiceUnavailable": 503,
    "Unavailable": 503,
}
MESSAGES = {
    "InsufficientInstanceCapacity": "We currently do not have sufficient capacity in the zone you requested.",
    "RequestLimitExceeded": "Request limit exceeded.",
    "UnauthorizedOperation": "You are not authorized to perform this operation.",
    "VcpuLimitExceeded": "You have requested more vCPU capacity than your current vCPU limit of 0 allows "
    "for the instance bucket that the specified instance type belongs to.",
}
SCALARS = {
    "blob": base64.b64decode,
    "boolean": lambda text: text == "true",
    "double": float,
    "float": float,
    "integer": int,
    "long": int,
}


class ApiError(Exception):
    def __init__(self, code, message=None, status=None):
        super().__init__(code, message)
        self.code = code
        self.message = message or MESSAGES.get(code, f"The lab answers {code}.")
        self.status = status or STATUS.get(code, 400)


def parse_request(body):
    """The action and its parameters, as they were given to boto3."""
    tree = {}
    for path, value in parse_qsl(body.decode(), keep_blank_values=True):
        *parents, leaf = path.lower().split(".")
        functools.reduce(lambda node, name: node.setdefault(name, {}), parents, tree)[leaf] = value
    action = tree["action"]
    params = _parse(_model().operation_model(action).input_shape, tree)
    if action == "RunInstances" and "UserData" in params:
        params["UserData"] = base64.b64decode(params["UserData"]).decode(errors="replace")
    return action, params


def render_reply(action, reply):
    shape = _model().operation_model(action).output_shape
    return f"<{action}Response>{_render(shape, reply) if shape else ''}</{action}Response>".encode()


def render_error(service, error):
    """EC2 wraps its errors in one way, and the other XML services in another."""
    detail = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    wrapper = "<Response><Errors>{}</Errors></Response>" if service == "ec2" else "<ErrorResponse>{}</ErrorResponse>"
    return (detail if service == "s3" else wrapper.format(detail)).encode()


@functools.cache
def _model():
    return botocore.session.get_session().get_service_model("ec2")


def _parse(shape, node):
    if shape.type_name == "list":
        return [_parse(shape.member, node[index]) for index in sorted(node, key=int)]
    if shape.type_name == "structure":
        keys = {name: _query_name(name, member) for name, member in shape.members.items()}
        return {name: _parse(shape.members[name], node[key]) for name, key in keys.items() if key in node}
    return SCALARS.get(shape.type_name, str)(node)


def _query_name(name, shape):
    return (shape.serialization.get("queryName") or shape.serialization.get("name", name)).lower()


def _render(shape, value):
    if shape.type_name == "list":
        return "".join(_element("item", shape.member, item) for item in value)
    if shape.type_name == "structure":
        return "".join(_element(name, shape.members[name], value[name]) for name in value if name in shape.members)
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime) else escape(str(value))


def _element(name, shape, value):
    tag = shape.serialization.get("name", name)
    return f"<{tag}>{_render(shape, value)}</{tag}>"
