import json
from dataclasses import replace

import pytest

from dlmatrix.matrix.analysis.comparison import Comparison
from dlmatrix.matrix.report import comparison as formats
from dlmatrix.matrix.results.result import ImageContents, Versions
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps, loads
from tests.matrix.samples import CELL, IMAGE, OLD_IMAGE, WHEELS, check, result_file, with_library

RELEASE = ImageContents(
    size=1_000_000_000,
    size_kind="unpacked",
    user="trainer",
    is_root=False,
    entrypoint=("/entry",),
    command=(),
    ports=("6006/tcp",),
    labels={"version": "52"},
    variables=("PATH",),
    system_packages={"dpkg": {"libgl1": "1.6.0-1"}},
    libraries=("libGL.so.1",),
    has_ca_bundle=True,
    python_finds_ca_bundle=True,
    versions=Versions("1.0.0", "3.11.2"),
    python_packages={"pyyaml": "6.0", "setuptools": "80.0"},
    modules={"yaml": "pyyaml", "setuptools": "setuptools", "pkg_resources": "setuptools"},
)
IMPORTS = {"_ssl": True, "yaml": True, "yaml.cyaml": True, "setuptools": True, "pkg_resources": True}
RENDERERS = [formats.table, formats.in_markdown, formats.in_json]


def side(tested, imports=IMPORTS, contents=RELEASE, cell=CELL, at=0, deleted=(), others=None, **changes):
    contents = contents and replace(contents, **changes)
    health = check("health", "passed", at, imports=imports, deleted=imports and dict(deleted), other_packages=others)
    return result_file(health, tested=tested, cell=cell, at=at, fields={"contents": contents})


def compare(*after, before=None, strict=True, allowed=()):
    return Comparison.of(ResultSet.of([before or side(OLD_IMAGE)]), ResultSet.of(after), strict, allowed)


def text_of(comparison, render=formats.table):
    return " ".join(render(comparison, lambda outcome: "").split())


def without(mapping, *names):
    return {name: value for name, value in mapping.items() if name not in names}


@pytest.mark.parametrize(
    ("changes", "regression", "note"),
    [
        ({"size": 1_200_000_000}, None, "Size: 1.00 GB -> 1.20 GB (+20.0%)"),
        ({"size": 1_200_000_001}, "size", "Size: 1.00 GB -> 1.20 GB"),
        ({"size": 400_000_000}, None, "Size: 1.00 GB -> 400.0 MB (-60.0%)"),
        ({"user": "", "is_root": True}, "user", "User: trainer -> root"),
        ({"is_root": True}, "user", "User: trainer -> trainer, which is root"),
        ({"user": "1000"}, None, "User: trainer -> 1000"),
        ({"has_ca_bundle": False}, "ca-bundle", "CA bundle removed"),
        ({"python_finds_ca_bundle": False}, "ca-bundle", "CA bundle removed"),
        ({"command": ("serve", "a b")}, None, "Command: none -> serve 'a b'"),
        ({"ports": ()}, None, "6006/tcp removed"),
        ({"labels": {"version": "53"}}, None, "version: 52 -> 53"),
        ({"variables": ("HF_TOKEN", "PATH")}, None, "HF_TOKEN added"),
        ({"libraries": ()}, None, "libGL.so.1 removed"),
        ({"system_packages": {"dpkg": {}}}, "package:libgl1", "libgl1 1.6.0-1 removed"),
        ({"system_packages": {"dpkg": {"libgl1": "1.6.0~rc1-1"}}}, "package:libgl1", "(downgraded)"),
        ({"system_packages": {"dpkg": {"libgl1": "1:1.0-1"}}}, None, "libgl1 1.6.0-1 -> 1:1.0-1"),
        ({"python_packages": {"pyyaml": "6.0", "setuptools": "9.0"}}, "package:setuptools", "80.0 -> 9.0"),
        ({"deleted": {"pyyaml": ("yaml/data",)}}, "files:pyyaml", "pyyaml lacks or cannot use yaml/data"),
        ({"imports": IMPORTS | {"_ssl": False}}, "module:_ssl", "_ssl no longer imports"),
        ({"imports": without(IMPORTS, "yaml.cyaml") | {"yaml": False}}, "module:yaml", "yaml no longer imports"),
    ],
)
def test_each_difference_is_noted_and_only_some_are_regressions(changes, regression, note):
    candidate = side(IMAGE, **changes)
    comparison = compare(candidate)

    assert [one.allow for one in comparison.regressions] == ([regression] if regression else [])
    assert note in text_of(comparison)
    assert "Not compared" not in text_of(comparison)
    assert compare(candidate, strict=False).passed
    assert compare(candidate, allowed=[regression or "size"]).passed
    assert compare(candidate, allowed=["package:other"]).passed is (regression is None)
    [contents] = json.loads(formats.in_json(comparison, lambda outcome: ""))["contents"]
    assert [one["regression"] for one in contents["differences"]] == [regression is not None]


def test_allowing_a_removed_package_allows_its_modules_under_any_spelling():
    imports, modules = without(IMPORTS, "yaml", "yaml.cyaml"), without(RELEASE.modules, "yaml")
    candidate = side(IMAGE, imports, python_packages={"setuptools": "80.0"}, modules=modules)

    assert not compare(candidate).passed
    assert compare(candidate, allowed=["package:PyYAML"]).passed
    dotted = side(OLD_IMAGE, python_packages={**RELEASE.python_packages, "ruamel-yaml": "0.18"})
    assert not compare(side(IMAGE), before=dotted).passed
    assert compare(side(IMAGE), before=dotted, allowed=["package:ruamel.yaml"]).passed


def test_a_module_that_an_upgrade_has_dropped_no_longer_imports():
    imports, modules = without(IMPORTS, "pkg_resources"), without(RELEASE.modules, "pkg_resources")
    candidate = side(IMAGE, imports, python_packages={"pyyaml": "6.0", "setuptools": "84.0"}, modules=modules)

    assert [one.allow for one in compare(candidate).regressions] == ["module:pkg_resources"]


@pytest.mark.parametrize(
    ("lost_before", "lost_now", "version", "passes"),
    [
        ((), ("yaml/a",), "7.0", False),
        (("yaml/a",), ("yaml/a",), "6.0", True),
        (("yaml/a",), ("yaml/a", "yaml/b"), "6.0", False),
        (("yaml/a",), ("yaml/a", "yaml/b"), "7.0", True),
        (("yaml/web/a.js",), ("yaml/static/b.js",), "7.0", True),
        (("yaml/web/a.js",), ("yaml/web/a.js", "yaml/data/b.json"), "7.0", False),
        (("bin/yaml",), ("bin/yaml", "yaml/data"), "7.0", False),
    ],
)
def test_deleted_files_are_a_regression_unless_the_package_was_always_trimmed(lost_before, lost_now, version, passes):
    before = side(OLD_IMAGE, deleted={"pyyaml": lost_before} if lost_before else {})
    after = side(IMAGE, deleted={"pyyaml": lost_now}, python_packages={**RELEASE.python_packages, "pyyaml": version})

    assert compare(after, before=before).passed is passes
    assert loads(dumps(after.result)).checks[0].deleted == {"pyyaml": lost_now}


def test_what_went_on_top_is_not_taken_for_the_image():
    before = side(with_library("a", OLD_IMAGE), IMPORTS | {"mylib": True, "its_dependency": True})

    assert compare(side(with_library("b"), IMPORTS | {"mylib": True}), before=before).differences == []


@pytest.mark.parametrize("render", RENDERERS)
@pytest.mark.parametrize(
    ("before", "after", "saying"),
    [
        (side(OLD_IMAGE), side(IMAGE), "the images differ but not in what is recorded of them"),
        (side(OLD_IMAGE, None, None), side(IMAGE), "the earlier results did not record that"),
        (side(OLD_IMAGE), side(IMAGE, None, None), "the later results did not record that"),
        (side(OLD_IMAGE, None, None), side(IMAGE, None, None), "neither side recorded that"),
        (side(OLD_IMAGE), side(IMAGE, size=3_000_000_000, size_kind="sif"), "measured in two ways"),
        (side(OLD_IMAGE), side(IMAGE, system_packages={"dpkg": None}), "database could not be read"),
        (side(OLD_IMAGE), side(IMAGE, without(IMPORTS, "setuptools")), "did not try setuptools again"),
        (side(replace(OLD_IMAGE, image_id="a")), side(replace(IMAGE, image_id="a")), "same image has another digest"),
    ],
)
def test_two_digests_are_never_unchanged_and_what_is_unknown_is_no_regression(before, after, saying, render):
    comparison = compare(after, before=before)

    assert saying in text_of(comparison, render)
    assert "nothing changed" not in text_of(comparison, render)
    assert comparison.passed


def test_one_digest_is_unchanged():
    assert "nothing changed" in text_of(compare(side(OLD_IMAGE)))


def test_a_result_of_an_earlier_release_still_has_its_python_packages():
    stored = json.loads(dumps(side(OLD_IMAGE).result)) | {"packages": RELEASE.python_packages | {"pandas": "2.2"}}
    del stored["contents"], stored["checks"][0]["imports"]
    comparison = compare(side(IMAGE), before=replace(side(OLD_IMAGE), result=loads(json.dumps(stored))))

    assert [one.allow for one in comparison.regressions] == ["package:pandas"]
    assert "Not compared The size, the user" in text_of(comparison)


def test_the_contents_are_stored_whole():
    result = side(IMAGE, system_packages={"dpkg": {"libgl1": "1"}, "rpm": None}).result

    assert loads(dumps(result)) == result


def test_a_release_of_the_next_framework_version_is_compared_with_the_last():
    comparison = compare(side(IMAGE, cell="toy-1.1-cpu-single", has_ca_bundle=False))

    assert [one.allow for one in comparison.regressions] == ["ca-bundle"]


def test_a_candidate_that_was_built_again_is_compared_as_it_is_now():
    first = side(replace(IMAGE, digest="sha256:" + "c" * 64), has_ca_bundle=False)

    assert compare(first, side(IMAGE, at=5)).passed


def test_packages_of_wheels_come_and_go_without_a_regression():
    old = result_file(a="passed", tested=WHEELS, fields={"packages": {"six": "1.16"}})
    new = result_file(a="passed", tested=replace(WHEELS, wheels=("toy==1",)), fields={"packages": {"toy": "1"}})
    comparison = compare(new, before=old)

    assert comparison.passed
    assert "six 1.16 removed" in text_of(comparison)


def test_a_label_stays_text():
    comparison = compare(side(IMAGE, labels={"version": "<b>\x1b[31m|\n# 53"}))

    assert r"\<b\>\|" in text_of(comparison, formats.in_markdown)
    assert "\n# 53" not in formats.in_markdown(comparison, lambda outcome: "")
    assert "\x1b" not in text_of(comparison)


def test_an_allowance_that_does_nothing_gets_a_warning():
    assert "--allow sise matches no regression" in text_of(compare(side(IMAGE), allowed=["sise"]))
    assert "no effect without --strict" in text_of(compare(side(IMAGE), strict=False, allowed=["size"]))


@pytest.mark.parametrize(
    ("started", "starts", "regressions", "note"),
    [
        ("ends", "fails", ["start"], "Started with no arguments: ends -> fails"),
        ("ends silently", "does no work", ["start"], "ends silently -> does no work"),
        ("ends", "ends silently", ["start"], "ends -> ends silently"),
        ("ends", "stays up on no exposed port", ["start"], "ends -> stays up on no exposed port"),
        ("does no work", "listens", [], "does no work -> listens"),
        ("stays up", "ends", ["start"], "stays up -> ends"),
        ("listens", "stays up on no exposed port", ["start"], "listens -> stays up on no exposed port"),
        ("listens", "stays up", [], "only one side's runner could see whether it listens"),
        ("stays up", "stays up on no exposed port", [], "No regression"),
        ("fails", "stays up", [], "fails -> stays up"),
        ("ends", None, [], "How it starts: `entrypoint` did not try the later image's"),
    ],
)
def test_an_image_that_has_stopped_starting_is_a_regression(started, starts, regressions, note):
    untried = side(IMAGE, at=1)
    comparison = compare(side(IMAGE, start=starts), untried, before=side(OLD_IMAGE, start=started))

    assert [one.allow for one in comparison.regressions] == regressions
    assert note in text_of(comparison)


def test_an_image_that_has_lost_all_its_commands_fails_to_start():
    comparison = compare(side(IMAGE, entrypoint=()), before=side(OLD_IMAGE, start="stays up"))

    assert [one.allow for one in comparison.regressions] == ["start"]


@pytest.mark.parametrize(
    ("others", "deleted", "regressions"),
    [
        ({"/opt/lint:ruff": "0.10"}, {}, []),
        ({"/opt/lint:ruff": "0.8"}, {}, ["package:/opt/lint:ruff"]),
        ({}, {}, ["package:/opt/lint:ruff"]),
        ({"/app/lint:ruff": "0.9"}, {}, []),
        ({"/app/lint:ruff": "0.8"}, {}, ["package:/app/lint:ruff"]),
        ({"/opt/lint:ruff": "0.9"}, {"/opt/lint:ruff": ("bin/ruff",)}, ["files:/opt/lint:ruff"]),
        ({"/app/lint:ruff": "0.9"}, {"/app/lint:ruff": ("bin/ruff",)}, ["files:/app/lint:ruff"]),
    ],
)
def test_the_packages_of_other_environments_are_compared_too(others, deleted, regressions):
    before = side(OLD_IMAGE, {**IMPORTS, "/opt/lint:ruff": True}, others={"/opt/lint:ruff": "0.9"})
    after = side(IMAGE, {**IMPORTS, **dict.fromkeys(others, True)}, others=others, deleted=deleted)

    assert [one.allow for one in compare(after, before=before).regressions] == regressions
    assert loads(dumps(after.result)).checks[0].other_packages == others


@pytest.mark.parametrize(("version", "regressions"), [("0.9", []), ("0.8", ["package:ruff"])])
def test_a_package_may_move_from_a_folder_of_its_own_into_the_cells_python(version, regressions):
    before = side(OLD_IMAGE, others={"/app/vendor:ruff": "0.9"})
    after = side(IMAGE, others={}, python_packages={**RELEASE.python_packages, "ruff": version})

    assert [one.allow for one in compare(after, before=before).regressions] == regressions


@pytest.mark.parametrize(
    ("reached", "exposed", "is_lost"),
    [(("80/tcp",), ("80/tcp", "90/tcp"), True), (("80/tcp",), ("80/tcp",), False), (None, ("80/tcp", "90/tcp"), False)],
)
def test_one_port_that_still_answers_does_not_hide_the_loss_of_another(reached, exposed, is_lost):
    before = side(OLD_IMAGE, ports=("80/tcp", "90/tcp"), open_ports=("80/tcp", "90/tcp"))

    comparison = compare(side(IMAGE, ports=exposed, open_ports=reached), before=before)

    assert [one.allow for one in comparison.regressions] == ["port:90/tcp"] * is_lost
    assert ("90/tcp is still exposed, but can no longer be reached" in text_of(comparison)) == is_lost


@pytest.mark.parametrize(
    ("python", "version", "regressions"),
    [
        ("/venv/bin/python", "6.0", []),
        ("/venv/bin/python", "5.4", ["package:pyyaml"]),
        ("python", "6.0", ["package:pyyaml"]),
    ],
)
def test_the_environment_of_the_command_holds_the_images_own_packages(python, version, regressions):
    packages, modules = without(RELEASE.python_packages, "pyyaml"), without(RELEASE.modules, "yaml")
    changes = {"python_packages": packages, "modules": modules, "command": (python, "job.py")}
    after = side(IMAGE, without(IMPORTS, "yaml", "yaml.cyaml"), others={"/venv:pyyaml": version}, **changes)

    assert [one.allow for one in compare(after, before=side(OLD_IMAGE, others={})).regressions] == regressions
