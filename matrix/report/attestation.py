"""An open gate as an in-toto statement of a test result, for a tool such as cosign to sign."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import some

STATEMENT = "https://in-toto.io/Statement/v1"
TEST_RESULT = "https://in-toto.io/attestation/test-result/v0.1"
_MOST_NAMES = 5


def subject_of(report: Report) -> str:
    """The one image that an open gate has passed, as REPOSITORY@DIGEST. Raises UsageError if there is no such."""
    assert report.gate
    references = list(report.gate.images)
    if not references:
        raise UsageError(
            "An attestation is about an image's digest, and these results are of wheels. "
            "Run the cells with --image first, or use --strict with --format json for a record of the gate."
        )
    if len(references) > 1:
        raise UsageError(
            f"An attestation is about one image, and the gate passed {some(references, _MOST_NAMES)}. "
            "Name one of them with --image."
        )
    if "@" not in references[0]:
        raise UsageError(
            f"The image {references[0]} passed, but its tag does not lead to it in a registry, so it has no digest "
            "to attest. Push it if you have not, and name what you pushed with --image. Its results will still count."
        )
    return references[0]


def render(report: Report, version: str, noxfile: Mapping[str, str]) -> str:
    """The gate has to be open. `noxfile` has its SHA-256 by its name, unless the matrix is the built-in one."""
    assert report.gate
    assert report.gate.passed
    reference = subject_of(report)
    repository, _, digest = reference.partition("@")
    algorithm, _, value = digest.partition(":")
    platforms = report.gate.images[reference]
    builds = _of_the_image_alone(report)
    passed, warned = _tests(builds, names_platforms=len(platforms) > 1)
    return as_json(
        {
            "_type": STATEMENT,
            "subject": [{"name": repository, "digest": {algorithm: value}}],
            "predicateType": TEST_RESULT,
            "predicate": {
                "result": "WARNED" if warned or report.gate.doubts else "PASSED",
                "configuration": _configuration(report, builds, version, noxfile),
                "passedTests": passed,
                "warnedTests": warned,
                "failedTests": [],
            },
        }
    )


def _of_the_image_alone(report: Report) -> list[MergedCell]:
    """What --with installs may mend the image, so a pass with that on top is not the image's own."""
    builds = [merged for merged in report.results.merged if merged.tested.digest and not merged.is_superseded]
    alone = [merged for merged in builds if not merged.tested.added]
    covered = {(merged.cell, merged.tested.platform) for merged in alone}
    for merged in builds:
        if (merged.cell, merged.tested.platform) not in covered:
            raise UsageError(
                f"{merged.cell.name} passed only with {some(merged.tested.added, _MOST_NAMES)} on top of the image, "
                "and an attestation is about the image alone. Run and report without --with, or build that into it."
            )
    return alone


def _tests(builds: Sequence[MergedCell], *, names_platforms: bool) -> tuple[list[str], list[str]]:
    """The names of the checks that passed plainly, and of those with a warning, a known issue or a retry.

    A warning about a cell as a whole goes by the cell's name.
    """
    passed, warned = set(), set()
    for merged in builds:
        if merged.warnings:  # such as a default command that fails
            warned.add(merged.cell.name)
        for outcome in (outcome for check in merged.checks for outcome in check.everywhere):
            name = f"{merged.cell.name}/{outcome.name_and_place}"
            if names_platforms:
                name += f" for {merged.tested.platform}"
            if outcome.status in (Status.PASSED, Status.XPASSED) and not outcome.check.warnings:
                passed.add(name)
            elif outcome.status.was_tried:
                warned.add(name)
    return sorted(passed - warned), sorted(warned)


def _configuration(
    report: Report, builds: Sequence[MergedCell], version: str, noxfile: Mapping[str, str]
) -> list[dict[str, object]]:
    """How far the gate looked is said here, inside the predicate, since a signer may write the subject anew."""
    assert report.gate
    results = [file.result for merged in builds for file in merged.deciding_files]
    about_the_gate = {
        "platforms": sorted({platform for platforms in report.gate.images.values() for platform in platforms}),
        "runs": sorted({result.run_id for result in results}),
        "checksLeftOut": report.gate.checks_left_out,
        "cellsLeftOut": report.unasked,
        "doubts": report.gate.doubts,
    }
    resources: list[dict[str, object]] = [
        {"name": "dlmatrix", "uri": f"pkg:generic/dlmatrix@{version}", "annotations": about_the_gate}
    ]
    for name, sha256 in noxfile.items():
        resources.append({"name": name, "digest": {"sha256": sha256}})
    for source in dict.fromkeys(result.git for result in results if result.git):
        resources.append(
            {"name": "checkout", "digest": {"gitCommit": source.commit}, "annotations": {"dirty": source.dirty}}
        )
    return resources
