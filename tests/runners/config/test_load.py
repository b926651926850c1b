import codecs
import re

import pytest

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.load import read_settings, split_arguments
from dlmatrix.runners.config.options import OPTIONS, flag
from tests.project import REPOSITORY
from tools import options_page


@pytest.fixture
def read(tmp_path):
    def read(*words, toml=None, **environ):
        if toml:
            (tmp_path / "pyproject.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return read_settings(split_arguments(words).flags, environ, tmp_path, tmp_path)

    return read


def test_flag_beats_variable_beats_file(read):
    toml = "[tool.dlmatrix]\nretries = 1\nmax-cost = 1\nboot_timeout = 1\nspot = true"
    settings = read("--retries=3", "--spot=no", toml=toml, DLMATRIX_RETRIES="2", DLMATRIX_MAX_COST="$2.50")

    assert (settings.retries, settings.max_cost, settings.boot_timeout, settings.spot) == (3, 2.5, 1, False)


@pytest.mark.parametrize("encode", [lambda text: codecs.BOM_UTF8 + text.encode(), lambda text: text.encode("utf-16")])
def test_a_file_as_windows_saves_it(read, encode):
    settings = read(toml=encode('[tool.dlmatrix]\r\nRegion = "US-West-2"\r\ninstance_type = "G5.XLarge"\r\n'))

    assert (settings.region, settings.instance_type) == (("us-west-2",), "g5.xlarge")


def test_lists(read):
    assert read("--region", "us-east-1,us-east-2", "--region", "us-east-1").region == ("us-east-1", "us-east-2")
    assert read(DLMATRIX_REGION="us-east-1, us-east-2").region == ("us-east-1", "us-east-2")
    assert read(DLMATRIX_TAG="'team=ml, vision' a=b=c").tag == (("team", "ml, vision"), ("a", "b=c"))


def test_an_empty_variable_is_unset(read):
    assert read(DLMATRIX_IMAGE="", DLMATRIX_JOB_OUTPUT="/out").image is None


@pytest.mark.parametrize(
    ("words", "given", "message"),
    [
        (["--regoin", "x"], {}, "no option --regoin. Did you mean --region"),
        (["--image"], {}, "--image needs a value"),
        (["--image", "--spot"], {}, "--image needs a value"),
        (["--image", "-v/:/host"], {}, "--image cannot be"),
        (["--host", "-oProxyCommand=x"], {}, "--host cannot be"),
        (["--on", "locl"], {}, "Did you mean local"),
        (["--max-cost", "nan"], {}, "amount of US dollars"),
        (["--retries", "-1"], {}, "from 0 to 20"),
        (["--run-id", "../up"], {}, "like nightly-17"),
        (["--tag", "dlmatrix:owner=x"], {}, "reserved"),
        (["--python", "/no/such"], {}, "path of a Python"),
        (["--on", "ssh"], {}, "needs a server"),
        ([], {"DLMATRIX_MAXCOST": "1"}, "Did you mean DLMATRIX_MAX_COST"),
        ([], {"toml": "[tool.dlmatrix]\nmax-costs = 1"}, "Did you mean max-cost"),
        ([], {"toml": "[tool.dlmatrix]\nimage = ['a', 'b']"}, "takes one value"),
        ([], {"toml": "[tool.dlmatrix"}, "Cannot read"),
    ],
)
def test_bad_input_names_the_cause(read, words, given, message):
    with pytest.raises(UsageError, match=message):
        read(*words, **given)


def test_the_reference_has_every_option():
    page = (REPOSITORY / "docs/options.md").read_text()
    documented = re.findall(r"^\| `(--[\w-]+)", page, re.MULTILINE)

    assert sorted(documented) == sorted(map(flag, OPTIONS))
    assert page == options_page.render(), "run: python -m tools.options_page"


def test_the_noxfiles_options_come_last_and_count_from_its_folder(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.dlmatrix]\nretries = 2")
    defaults = {"retries": 1, "with": ["."], "on": "local"}
    settings = read_settings([], {}, tmp_path, tmp_path / "elsewhere", defaults)

    assert (settings.retries, settings.with_, settings.on) == (2, (tmp_path,), "local")


def test_pytest_args_may_begin_with_dashes_and_python_may_be_a_version(read):
    settings = read("--pytest-args", "--maxfail=1 -k 'a or b'", "--python", "3.12")

    assert (settings.pytest_args, settings.python) == (("--maxfail=1", "-k", "a or b"), "3.12")
