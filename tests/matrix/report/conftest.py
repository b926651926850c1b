import functools
import sys

import pytest

from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.runners.store.reader import ResultFolder
from tests.matrix.report.tools import ask
from tests.project import Project

# Escape codes, NUL, invalid UTF-8, the end of CDATA, HTML, and Markdown's pipes, fences and links.
HOSTILE = r"""
    printf '\033[31mred\033[0m \033]0;title\007nul\000 bad\377\376 ]]>\n'
    printf '</pre><script>window.hacked=1</script><img src=x onerror="window.hacked=1">\n```\n| a | b |\n'
    printf 'RuntimeError: \033[1m<b>bold</b> | `code` [link](http://127.0.0.1/) \000 ]]> &amp;\n'
    echo '{"<i>loss</i>": 0.25, "note": "</dd><b>x</b>"}' > "$DLMATRIX_JOB_OUTPUT/metrics.json"
    exit 1
"""


NOISY_SUITE = """
    import warnings
    import pytest

    def test_optional():
        pytest.importorskip("flash_attn")

    def test_sum():
        print("No module named 'apex', continuing")
        total = 1 + 1
        assert total == 3

    def test_settings():
        settings = {}
        settings["learning_rate"]

    @pytest.mark.parametrize("number", range(14))
    def test_warns(number):
        warnings.warn(f"feature {number} is deprecated")
"""


class Showcase:
    """One real run, in which each backend's cell is named for the state that it ends in."""

    def __init__(self, folder):
        project = self.project = Project(folder)
        flaky = f"[ -e {folder}/tried ] || {{ touch {folder}/tried; exit 1; }}"
        project.images.append('Image("toy", "1.0.0", "hpu")')
        for backend, script, fields in [
            ("passed", "echo all is well", {}),
            ("failed", HOSTILE, {}),
            ("error", "true", {"processors": "hpu"}),  # this machine has no Gaudi
            ("xfailed", "echo old bug; exit 1", {"known_issue": "old bug"}),
            ("flaky", flaky, {"retries": 1}),
            ("xpassed", "true", {"known_issue": "old bug"}),
            ("skipped", "true", {"needs_input": "bucket"}),
            ("notrun", "true", {}),
        ]:
            project.check(f"{backend}-check", script, backends=backend, ranks=1, **{"processors": "cpu", **fields})
        project.nox("-s", "run", "--", "toy-1.0-?pu-[!n]*", "--python", sys.executable)
        self.report = functools.cache(self._report)

    def _report(self, style):
        reply = ask(self.project, "report", "toy-*", "--format", style)
        assert reply.returncode == 0, reply.stderr
        return reply.stdout


@pytest.fixture(scope="session")
def showcase(tmp_path_factory):
    return Showcase(tmp_path_factory.mktemp("showcase") / "project")


@pytest.fixture(scope="session")
def noisy_suite(tmp_path_factory):
    """The report of a real pytest run whose log ends in warnings, and in a skip that names a missing module."""
    project = Project(tmp_path_factory.mktemp("noisy") / "project")
    project.check("test_noisy", NOISY_SUITE, ".py", args=["-ra"])
    project.run()
    assert "No module named 'flash_attn'" in project.log("test_noisy").read_text()
    folder = ResultFolder.read(project.folder / "results", project.folder)
    return Report(ResultSet.of(folder.files), folder.log_tail)
