"""A stand-in for GitHub Actions, which plays a workflow's own steps, and for the part of its API that has issues."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.lab.web import Handler, WebServer
from tests.project import DLMATRIX, REPOSITORY, laptop_environment

BOT = "github-actions[bot]"
_EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'|[^'])*?)\}\}")
_TOKEN = re.compile(r"'(?:[^']|'')*'|&&|\|\||!=|!|\.[A-Za-z_][\w-]*|\[\d+\]")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}


class Value(dict):
    """A context of an expression. Whatever it lacks is null, and so is all that is below that."""

    def __call__(self, key):
        found = self.get(key)
        if isinstance(found, list):
            return Value(enumerate(found))
        return Value(found or {}) if found is None or isinstance(found, dict) else found


def evaluate(expression, contexts):
    def in_python(token):
        if token[0].startswith("'"):
            return repr(token[0][1:-1].replace("''", "'"))
        return _OPERATORS.get(token[0]) or (f"({token[0][1:]!r})" if token[0][0] == "." else f"({token[0][1:-1]})")

    names = {name: Value(value) if isinstance(value, dict) else value for name, value in contexts.items()}
    names |= {"null": {}, "always": lambda: True, "cancelled": lambda: False}
    names |= {"fromJSON": lambda text: Value(json.loads(text)), "join": lambda items, by: by.join(items.values())}
    return eval(f"({_TOKEN.sub(in_python, expression)})", names)


def filled(text, contexts):
    return _EXPRESSION.sub(lambda found: str(evaluate(found[1], contexts) or ""), str(text))


def _holds(condition, contexts, is_well):
    condition = str(condition or "True").strip().removeprefix("${{").removesuffix("}}")
    return bool(evaluate(condition, contexts)) and (is_well or bool(re.search(r"always\(|cancelled\(", condition)))


class GitHub:
    """One repository. Each job gets a fresh checkout of `source`, at one path, as on GitHub's own machines."""

    def __init__(self, source, variables=None):
        self.issues, self.comments, self.secrets = [], [], {}
        self.lost_jobs = set()  # by name: their machine dies before the first step
        self.lost_uploads = set()  # the same, after the cells have run
        self.has_issues = True
        self._source, self._top = source, source.with_name("github")
        self._caches, self._tokens, self.run_id = {}, {}, 70
        self._server = WebServer(("127.0.0.1", 0), _Api, self)
        (self._top / "bin").mkdir(parents=True)
        for name, line in {"dlmatrix": f'exec {shlex.join(DLMATRIX)} "$@"', "pip": "true"}.items():
            (self._top / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
            (self._top / "bin" / name).chmod(0o755)
        path = os.pathsep.join([str(self._top / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        self._env = laptop_environment(source.parent) | {"PATH": path, "PYTHONPATH": str(REPOSITORY), "CI": "true"}
        self._env |= {"GITHUB_API_URL": self._server.url, "GITHUB_SERVER_URL": "https://github.invalid"}
        self._env |= {"GITHUB_REPOSITORY": "us/lib", "GITHUB_WORKFLOW_REF": "us/lib/.github/workflows/d.yml@main"}
        self._env |= {name: str(value) for name, value in (variables or {}).items()}

    def close(self):
        self._server.close()

    def token(self, permissions):
        token = os.urandom(8).hex()
        self._tokens[token] = permissions
        return token

    def environment(self, permissions):
        """What a step has that is given the token."""
        return self._env | {"GITHUB_TOKEN": self.token(permissions), "GITHUB_RUN_ID": str(self.run_id)}

    def play(self, text, event="workflow_dispatch", inputs=None, head="us/lib"):
        """Plays the workflow, and gives each job's result. `artifacts`, `summaries` and `log` tell the rest."""
        self._workflow = yaml.safe_load(text)
        assert event in self._workflow[True]  # as YAML reads `on`
        self.run_id += 1
        self.artifacts, self.summaries, self.log, self.ran = {}, {}, "", []
        github = {"run_id": self.run_id, "run_attempt": 1, "event_name": event, "repository": "us/lib"}
        github["event"] = {"pull_request": {"head": {"repo": {"full_name": head}}}}
        jobs = {}
        for name, job in self._workflow["jobs"].items():
            needed = job.get("needs", [])
            needs = {one: jobs[one] for one in ([needed] if isinstance(needed, str) else needed)}
            contexts = {"github": github, "inputs": inputs or {}, "needs": needs, "secrets": self.secrets}
            is_well = all(one["result"] == "success" for one in needs.values())
            jobs[name] = {"result": "skipped"}
            if (is_well or "()" in job.get("if", "")) and _holds(job.get("if"), contexts, is_well):
                jobs[name] = self._play_job(name, job, contexts)
        return {name: job["result"] for name, job in jobs.items()}

    def _play_job(self, name, job, contexts):
        entries = [{}]
        if "strategy" in job:
            entries = evaluate(_EXPRESSION.fullmatch(job["strategy"]["matrix"])[1], contexts)["include"]
        played = [self._play_steps(entry.get("name", name), job, contexts | {"matrix": entry}) for entry in entries]
        return next((one for one in played if one["result"] != "success"), played[0])

    def _play_steps(self, name, job, contexts):
        if name in self.lost_jobs:
            return {"result": "failure"}
        self.ran.append(name)
        self._workspace, self._temp, self._to_cache = self._top / "work", self._top / "temp", []
        for folder in (self._workspace, self._temp):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        token = self.token(job.get("permissions", self._workflow["permissions"]))
        contexts |= {"github": contexts["github"] | {"token": token}, "runner": {"temp": str(self._temp)}, "steps": {}}
        contexts["env"] = {
            key: filled(value, contexts) for key, value in (self._workflow["env"] | job.get("env", {})).items()
        }
        is_well = True
        for step in job["steps"]:
            if _holds(step.get("if"), contexts, is_well):
                given = {key: filled(value, contexts) for key, value in step.get("with", {}).items()}
                works, outputs = self._run(name, step, contexts) if "run" in step else self._use(name, step, given)
                contexts["steps"][step.get("id")] = {"outcome": "success" if works else "failure", "outputs": outputs}
                is_well = is_well and (works or step.get("continue-on-error", False))
        for key, path in self._to_cache if is_well else ():
            self._caches[key] = shutil.copytree(path, self._top / "caches" / key)
        outputs = {key: filled(value, contexts) for key, value in job.get("outputs", {}).items()}
        return {"result": "success" if is_well else "failure", "outputs": outputs}

    def _run(self, name, step, contexts):
        files = {key: self._top / key for key in ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_STEP_SUMMARY")}
        for path in files.values():
            path.write_text("")
        env = self._env | contexts["env"] | {key: filled(value, contexts) for key, value in step.get("env", {}).items()}
        env |= {"RUNNER_TEMP": self._temp, "GITHUB_RUN_ID": str(self.run_id), **files}
        (self._top / "step.sh").write_text(filled(step["run"], contexts))
        folder = self._workspace / self._workflow["defaults"]["run"].get("working-directory", "")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", self._top / "step.sh"],
            cwd=folder,
            env=env,
            text=True,
            timeout=900,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.log += f"--- {name}: {step.get('name')}: exit {done.returncode}\n{done.stdout}"
        self.summaries[name] = self.summaries.get(name, "") + files["GITHUB_STEP_SUMMARY"].read_text()
        outputs, variables = (
            dict(line.split("=", 1) for line in files[key].read_text().splitlines())
            for key in ("GITHUB_OUTPUT", "GITHUB_ENV")
        )
        contexts["env"] |= variables
        return done.returncode == 0, outputs

    def _use(self, name, step, given):
        action, path = step["uses"].partition("@")[0].removeprefix("actions/"), self._workspace / given.get("path", "")
        if action == "checkout":
            shutil.copytree(self._source, self._workspace, symlinks=True, dirs_exist_ok=True)
        elif action == "cache" and "~" not in given["path"]:
            if earlier := [key for key in self._caches if key.startswith(given["restore-keys"])]:
                shutil.copytree(self._caches[earlier[-1]], path)
            self._to_cache.append((given["key"], path))
        elif action.startswith("upload") and name not in self.lost_uploads:
            files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
            names = {str(file.relative_to(path.parent if path.is_file() else path)): file for file in files}
            if given["name"] in self.artifacts or any(re.search(r'[":<>|*?\r\n]', one) for one in names):
                return False, {}
            if shown := {one: file.read_bytes() for one, file in names.items() if not re.search(r"(^|/)\.", one)}:
                self.artifacts[given["name"]] = shown
        elif action == "download-artifact":
            chosen = [one for one in self.artifacts if fnmatchcase(one, given["pattern"])]
            for artifact in chosen:
                folder = path if len(chosen) == 1 or given.get("merge-multiple") else path / artifact
                for file, data in self.artifacts[artifact].items():
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    (folder / file).write_bytes(data)
        return True, {}

    @property
    def history(self):
        """The folder that the next night will restore."""
        return list(self._caches.values())[-1]

    def answer(self, method, path, token, fields):
        """The status and the JSON of a request to the API."""
        address = urlsplit(path)
        route = re.fullmatch(r"/repos/us/lib/issues(?:/(\d+)(/comments)?)?", address.path)
        if token not in self._tokens or not route:
            return 404 if token in self._tokens else 401, {}
        if self._tokens[token].get("issues") != "write":
            return 403, {}
        if method == "GET":
            query = {key: values[0] for key, values in parse_qs(address.query).items()}
            found = [one for one in reversed(self.issues) if one["state"] == query.get("state", "open")]
            found = [one for one in found if query.get("creator") in (None, one["user"])]
            size = min(int(query.get("per_page", 30)), 100)
            return 200, found[size * (int(query.get("page", 1)) - 1) :][:size]
        if not self.has_issues:
            return 410, {}
        if len(fields.get("body", "")) > 65536 or len(fields.get("title", "")) > 256:
            return 422, {}
        if route[2]:
            self.comments.append((int(route[1]), fields["body"]))
            return 201, {}
        if method == "PATCH":
            self.issues[int(route[1]) - 1].update(fields)
            return 200, {}
        return 201, self.open_issue(BOT, **fields)

    def open_issue(self, user, title, body):
        number = len(self.issues) + 1
        issue = {"number": number, "html_url": f"issues/{number}", "user": user, "state": "open"}
        self.issues.append(issue | {"title": title, "body": body})
        return self.issues[-1]


class _Api(Handler):
    def do_GET(self):
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, answer = self.server.owner.answer(self.command, self.path, token, fields)
        self.reply(status, {"Content-Type": "application/json"}, json.dumps(answer).encode())

    do_POST = do_PATCH = do_GET
