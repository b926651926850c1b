import json
import subprocess
from dataclasses import replace

import pytest

from tests.matrix.samples import CELL, DIGEST, IMAGE, OLD_IMAGE, TAG, WHEELS, result_file, store, with_library
from tests.project import OwnNoxfile


def attest(folder, files, *flags):
    store(folder, *files)
    return OwnNoxfile(folder).dlmatrix("report", "--format", "attestation", *flags, stderr=subprocess.PIPE)


def test_the_statement_names_the_digest_and_all_that_the_gate_let_through_or_left_out(tmp_path):
    result = result_file(a="passed", b="xfailed", c="skipped", ddp="failed")
    reply = attest(tmp_path, [result], "--skip-check", "ddp")
    statement = json.loads(reply.stdout)
    predicate = statement["predicate"]

    assert statement["subject"] == [{"name": TAG.removesuffix(":1"), "digest": {"sha256": DIGEST.partition(":")[2]}}]
    assert predicate["result"] == "WARNED"
    assert (predicate["passedTests"], predicate["warnedTests"]) == ([f"{CELL}/a"], [f"{CELL}/b"])
    assert predicate["configuration"][0]["annotations"]["checksLeftOut"] == ["ddp"]


@pytest.mark.parametrize(
    ("files", "saying"),
    [
        ([result_file(a="passed", b="failed")], "1 check failed"),
        ([result_file(a="passed", b="error")], "1 check had no verdict"),
        ([result_file(a="passed", tested=WHEELS)], "these results are of wheels"),
        ([result_file(a="passed", tested=replace(IMAGE, image_id=DIGEST))], "Push it"),
        ([result_file(a="passed", tested=with_library("a"))], "about the image alone"),
        (
            [result_file(a="passed"), result_file(a="passed", tested=replace(OLD_IMAGE, image="127.0.0.1:9/other:1"))],
            "Name one of them",
        ),
    ],
)
def test_without_one_pushed_image_that_passed_no_statement_is_left(tmp_path, files, saying):
    (tmp_path / "out.json").write_text("last week's")
    reply = attest(tmp_path, files, "--output", "out.json")

    assert reply.returncode == 1
    assert saying in " ".join(reply.stderr.split())
    assert not (tmp_path / "out.json").exists()
