import hashlib
import io
import tarfile

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dlmatrix.runners.support.archive import unpack
from dlmatrix.runners.support.logfile import LogFile
from dlmatrix.runners.support.redaction import LONG_RUN, Redactor

SECRET = b"s3cr3t-token"
reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def write(path, data, chunk, cap, secret=None):
    secrets = Redactor({})
    secrets.add(secret or SECRET.decode())
    with LogFile(path, secrets, cap) as log:
        for start in range(0, len(data), chunk):
            log.write(data[start : start + chunk])
    return path.read_bytes()


@reusing_the_folder
@given(st.lists(st.binary(max_size=20) | st.sampled_from([SECRET, SECRET[:5], b"\n"])), st.integers(1, 30))
def test_a_secret_is_hidden_wherever_the_chunks_split_it(tmp_path, pieces, chunk):
    data = b"".join(pieces)

    assert write(tmp_path / "log", data, chunk, 10**6) == data.replace(SECRET, b"[hidden]")


@reusing_the_folder
@given(st.binary(max_size=120), st.integers(1, 30))
def test_past_the_cap_a_log_keeps_its_head_and_tail(tmp_path, data, chunk):
    cut = data[:20] + b"\n[dlmatrix left out %d bytes here; see --max-log]\n" % (len(data) - 40) + data[-20:]

    assert write(tmp_path / "log", data, chunk, 40) == (data if len(data) <= 40 else cut)


def test_output_files_stay_in_their_folder(tmp_path):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for entry in (link, *map(tarfile.TarInfo, ["../up", str(tmp_path / "absolute"), "./fine"])):
            tar.addfile(entry)
    file.seek(0)
    unpack(file, tmp_path / "files", Redactor({}))

    assert sorted(path.name for path in tmp_path.rglob("*")) == ["files", "fine"]


@reusing_the_folder
@given(st.integers(0, 40), st.integers(LONG_RUN, 60), st.text(" \n.x", max_size=9), st.integers(1, 30))
def test_any_long_run_of_a_secret_is_hidden(tmp_path, start, length, before, chunk):
    key = hashlib.sha256().hexdigest()
    data = f"{before}{key[start : start + length]} http://me@host/a?b=c d".encode()

    assert (
        write(tmp_path / "log", data, chunk, 10**6, key)
        == f"{before}[hidden] http://[hidden]@host/a?[hidden] d".encode()
    )


def test_a_url_that_is_cut_short_keeps_none_of_its_login():
    assert Redactor({}).redact("FAILED at http://me:half-of-it...") == "FAILED at http://[hidden]..."


def test_what_is_no_secret_in_a_url_stays():
    text = "git+ssh://git@host/team/lib.git@v1 https://host/a@b#sha256=1 what? me@host"

    assert Redactor({}).redact(text) == text
