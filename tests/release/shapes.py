"""The shape of a JSON document: each path in it, such as `.cells[].status`, with the types found there."""

# The keys of these objects are data, such as the names of packages.
MAPPINGS = (
    *(".metrics", ".packages", ".rejected", ".seconds.phases", ".summary"),
    *(".accelerators", ".axes", ".companions", ".versions"),
)
TYPES = {
    dict: "object",
    list: "list",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}


def walk(value, path=""):
    """Yields the value and all that is inside it, each after its path."""
    yield path, value
    if isinstance(value, list):
        for item in value:
            yield from walk(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            step = "*" if path.endswith(MAPPINGS) else key
            yield from walk(item, f"{path}.{step}")


def shape_of(documents):
    shape = {}
    for document in documents:
        for path, value in walk(document):
            shape.setdefault(path, set()).add(TYPES[type(value)])
    return shape


def departures(documents, shape):
    """How the documents would surprise a program that was written for this shape. A new key would not."""
    found = set()
    for document in documents:
        for path, value in walk(document):
            kind = TYPES[type(value)]
            if path in shape and kind not in shape[path]:
                found.add(f"{path} is now {kind}")
            if kind == "object":
                found.update(f"{path}.{key} is missing" for key in _keys_at(path, shape) - value.keys())
    # An empty list, or a null, would otherwise hide the loss of every key that it used to hold.
    reached = shape_of(documents)
    found.update(f"{path} is missing" for path in shape.keys() - reached.keys() if not path.endswith("[]"))
    return sorted(found)


def _keys_at(path, shape):
    steps = (known.rpartition(".") for known in shape if known.startswith(f"{path}."))
    return {key for parent, _, key in steps if parent == path and not key.endswith(("[]", "*"))}
