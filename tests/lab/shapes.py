"""The patterns and limits in botocore's service model, most of which botocore leaves to the service."""

import functools
import re

import botocore.session


def violations(service, action, params):
    return list(_violations(_model(service).operation_model(action).input_shape, params, action))


@functools.cache
def _model(service):
    return botocore.session.get_session().get_service_model(service)


def _violations(shape, value, where):
    rules = shape.metadata
    if shape.type_name == "structure":
        yield from (f"{where}.{name} is missing" for name in shape.required_members if name not in value)
        for name, member in value.items():
            yield from _violations(shape.members[name], member, f"{where}.{name}")
        return
    size = len(value) if isinstance(value, str | list | dict) else value
    if not rules.get("min", size) <= size <= rules.get("max", size):
        yield f"{where} is {size}, outside {rules.get('min')} to {rules.get('max')}"
    if "enum" in rules and value not in rules["enum"]:
        yield f"{where} cannot be {value!r}"
    # Python's patterns lack Java's Unicode classes.
    if "pattern" in rules and not re.fullmatch(rules["pattern"].replace(r"\p{L}\p{Z}\p{N}", r"\w "), value):
        yield f"{where}, {value!r}, does not match {rules['pattern']}"
    if shape.type_name == "list":
        for item in value:
            yield from _violations(shape.member, item, f"{where}[]")
    if shape.type_name == "map":
        for key, item in value.items():
            yield from _violations(shape.key, key, f"a key of {where}")
            yield from _violations(shape.value, item, f"{where}[{key}]")
