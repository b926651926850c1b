"""The Python that a noxfile wrote against a release still means the same."""

import dataclasses
import inspect
from operator import attrgetter

import pytest

import dlmatrix
from dlmatrix import CATALOG, Check, Image, KnownIssue, Matrix, Metric, Server
from tests.release.recorded import each

REQUIRED = {
    Check: {"name": "hello", "script": "hello.sh"},
    Image: {"framework": "toy", "version": "1.0.0", "processor": "cpu"},
    KnownIssue: {"signature": "bad shape"},
    Matrix: {},
    Metric: {"name": "speed"},
    Server: {},
}
DECLARATIONS = {declaration.__name__: declaration for declaration in REQUIRED}


def released(release, name):
    return [row for row in release.table("parameters.tsv") if row["callable"] == name]


def callables(release):
    return list(dict.fromkeys(row["callable"] for row in release.table("parameters.tsv")))


def declarations(release):
    return [name for name in callables(release) if name in DECLARATIONS]


def test_the_exported_names():
    names = {"CATALOG", "Check", "Image", "KnownIssue", "Matrix", "Metric", "Server", "register"}

    assert names <= set(dlmatrix.__all__)
    assert names <= set(dir(dlmatrix))
    assert isinstance(CATALOG, Matrix)


@pytest.mark.parametrize(("release", "name"), each(callables), ids=str)
def test_parameters_keep_their_kind_and_order_and_new_ones_are_optional(release, name):
    function, rows = attrgetter(name)(dlmatrix), released(release, name)
    parameters = inspect.signature(function).parameters
    positional = [row["parameter"] for row in rows if row["kind"] != "KEYWORD_ONLY"]

    assert rows
    assert list(parameters)[: len(positional)] == positional
    for row in rows:
        kinds = {row["kind"], row["kind"].replace("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD")}
        assert parameters[row["parameter"]].kind.name in kinds, row
    # This raises if the call lacks anything that is required now.
    inspect.signature(function).bind(**{row["parameter"]: None for row in rows if row["default"] == "required"})


@pytest.mark.parametrize(("release", "kind"), each(declarations), ids=str)
def test_fields_keep_their_defaults(release, kind):
    declaration = DECLARATIONS[kind]
    made = declaration(**REQUIRED[declaration])
    defaults = {row["parameter"]: row["default"] for row in released(release, kind)}

    for name, default in defaults.items():
        value = getattr(made, name)
        if default == "required":
            assert value == REQUIRED[declaration][name]
        elif default == "{}":
            assert dict(value) == {}, name
        else:
            assert repr(value) == default, name


@pytest.mark.parametrize(
    ("declaration", "fields"),
    [
        (Image, {"uri": "toy:1", "cuda": "11.8", "arch": "arm64", "wheels": ("toy==1",), "python": ">=3.10"}),
        (Image, {"index": "file:///wheels", "package": "toy-cpu", "variant": "nightly", "flavour": "ec2"}),
        (Check, {"framework": "toy", "versions": ">=1", "processors": ("gpu",), "backends": ("nccl",), "hosts": 2}),
        (Check, {"ranks": 4, "launcher": "mpirun", "args": ("-v",), "env": {"A": "1"}, "secrets": ("TOKEN",)}),
        (Check, {"files": ("data",), "pytest": True, "companions": ("six",), "timeout": 9, "retries": 1}),
        (Check, {"known_issue": ("oops",), "memory_gib": 8, "accelerator": "A100", "alone": True, "description": "x"}),
        (KnownIssue, {"reason": "why", "versions": "<2", "cuda": "<12", "processors": ("gpu",), "backends": ("mpi",)}),
        (Image, {"architectures": ("8.6", "9.0+PTX"), "ships": ("pandas", "mpirun")}),
        (Check, {"metrics": (Metric("speed", better="higher"),), "server": Server(), "launcher": "none"}),
        (Check, {"env": {"OMP_NUM_THREADS": None}}),
        (Metric, {"better": "lower", "tolerance": 0.25, "limit": 7.5, "unit": "ms"}),
        (Server, {"port": 80, "ready": "/ping", "args": ("--model", "x"), "prepare": "fill.sh", "timeout": 9}),
    ],
)
def test_documented_fields_hold_what_was_given_and_cannot_be_changed(declaration, fields):
    made = dataclasses.replace(declaration(**REQUIRED[declaration]), **fields)

    assert {name: getattr(made, name) for name in fields} == fields
    with pytest.raises(AttributeError):
        setattr(made, next(iter(fields)), None)


def test_a_bare_string_is_a_list_of_one():
    check = Check("hello", "hello.sh", backends="gloo", processors="cpu", companions="six")

    assert (check.backends, check.processors, check.companions) == (("gloo",), ("cpu",), ("six",))
    assert Image("toy", "1.0.0", "cpu", wheels="toy").wheels == ("toy",)
    assert Image("toy", "1.0.0", "cpu", ships="pandas").ships == ("pandas",)
    assert Server(args="serve").args == ("serve",)


def test_only_keeps_the_cells_and_checks_that_match():
    narrowed = CATALOG.only("pytorch-2.13-cpu-g*", checks=["dd?", "collectives"])

    assert list(narrowed.cells) == ["pytorch-2.13-cpu-gloo"]
    assert {check.name for check in narrowed.checks} == {"ddp", "collectives"}


def test_adding_keeps_both_sides_and_the_later_image_of_a_cell():
    old, new = (Image("toy", version, "cpu") for version in ("1.0.0", "1.0.1"))
    other = Image("toy", "2.0.0", "cpu")
    first, second = Check("first", "first.sh"), Check("second", "second.sh")
    both = Matrix([old, other], [first]) + Matrix([new], [second])

    assert set(both.images) == {other, new}
    assert list(both.checks) == [first, second]


def test_the_catalog_keeps_the_names_that_check_options_select(release):
    names = {(check.framework, check.name) for check in CATALOG.checks}

    for row in release.table("checks.tsv"):
        assert {(row["framework"], row["check"]), ("", row["check"])} & names, row
