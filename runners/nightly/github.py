"""The one issue of a workflow, kept through GitHub's REST API with the workflow's own token."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.issue import Issue

_AUTHOR = "github-actions[bot]"
_PAGE = 100
_SECONDS = 60
_REMEDIES = {
    403: "Give the job the permission `issues: write`.",
    410: "Turn on Issues in the repository's settings, or take the job `issue` out of the workflow.",
}


class IssueTracker:
    """`environ` has the variables that GitHub gives a job."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        try:
            repository = environ["GITHUB_REPOSITORY"]
            self._token = environ["GITHUB_TOKEN"]
            self._issues = f"{environ['GITHUB_API_URL']}/repos/{repository}/issues"
            self._run = f"{environ['GITHUB_SERVER_URL']}/{repository}/actions/runs/{environ['GITHUB_RUN_ID']}"
            workflow = environ["GITHUB_WORKFLOW_REF"].partition("@")[0].rpartition("/")[2]
        except KeyError as missing:
            raise UsageError(f"{missing.args[0]} is not set. Run this in a job of GitHub Actions.") from None
        self._mark = f"<!-- dlmatrix nightly: {quote(workflow)} -->"

    def keep_open(self, issue: Issue) -> str:
        """Opens the issue, or brings it up to date. Says what it did."""
        body = f"{self._mark}\n[The last nightly run]({self._run}) failed.\n\n{issue.body}"
        fields = {"title": issue.title, "body": body}
        if not (own := self._own_issue()):
            return f"Opened {self._call('POST', '', fields)['html_url']}"
        self._call("PATCH", f"/{own['number']}", fields)
        if own["title"] != issue.title:  # an edit tells nobody
            self._comment(own, f"The failure has changed in [tonight's run]({self._run}). See above.")
        return f"Updated {own['html_url']}"

    def close(self) -> str:
        if not (own := self._own_issue()):
            return "All is green, and no issue is open."
        self._comment(own, f"Every cell has passed in [tonight's run]({self._run}).")
        self._call("PATCH", f"/{own['number']}", {"state": "closed", "state_reason": "completed"})
        return f"Closed {own['html_url']}"

    def _own_issue(self) -> dict[str, Any] | None:
        for page in itertools.count(1):
            query = urlencode({"state": "open", "creator": _AUTHOR, "per_page": _PAGE, "page": page})
            issues: list[dict[str, Any]] = self._call("GET", f"?{query}")
            for issue in issues:
                if (issue["body"] or "").startswith(self._mark):
                    return issue
            if len(issues) < _PAGE:
                break
        return None

    def _comment(self, issue: Mapping[str, Any], text: str) -> None:
        self._call("POST", f"/{issue['number']}/comments", {"body": text})

    def _call(self, method: str, path: str, fields: Mapping[str, str] | None = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = Request(self._issues + path, json.dumps(fields).encode() if fields else None, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=_SECONDS) as reply:
                return json.load(reply)
        except (OSError, ValueError) as error:
            remedy = _REMEDIES.get(error.code if isinstance(error, HTTPError) else 0, "Run this job again.")
            raise UsageError(f"GitHub did not take {method} {self._issues}{path}: {error}. {remedy}") from None
