"""The manual's links lead somewhere, and its tables of fields are those of the declarations."""

import dataclasses
import re

import pytest

import dlmatrix
from tests.project import REPOSITORY

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (REPOSITORY / "README.md").read_text()))

    assert linked == {page.name for page in REPOSITORY.glob("docs/*.md")}


def test_the_readmes_grid_is_the_tutorials():
    [shown] = re.findall(r"```text\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)

    for part in shown.split("\n\n"):
        assert part in (REPOSITORY / "docs/tutorial-library.md").read_text()


@pytest.mark.parametrize(
    ("name", "page"),
    [("Image", "declarations"), ("Check", "declarations"), ("Metric", "metrics"), ("Server", "serving")],
)
def test_each_documented_field_exists_and_has_that_default(name, page):
    section = (REPOSITORY / f"docs/{page}.md").read_text().split(f"## `{name}(")[1].partition("\n#")[0]
    defaults = {field.name: field.default for field in dataclasses.fields(getattr(dlmatrix, name))}
    rows = re.findall(r"^\| (`.*?`) \| ?(.*?) ?\|", section, re.MULTILINE)

    assert len(rows) >= 4
    for names, shown in rows:
        for field in re.findall(r"\w+", names):
            assert field in defaults
            if re.fullmatch(r"[\d.]+|`[^`]*`", shown):
                assert defaults[field] == (shown.strip("`"),) or str(defaults[field]) == shown.strip("`")
