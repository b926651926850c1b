import random
import shlex
import string
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.runners.support.likely_secrets import shown_command, shown_label

SECRET = "opensesame"


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve --api-key SECRET",
        "vllm serve --api-key one SECRET --port 80",
        "jupyter lab --ServerApp.token=SECRET",
        "redis-server --requirepass SECRET",
        "env PGPASSWORD=SECRET psql",
        "env aws_secret_access_key=SECRET train",
        "wandb login SECRET",
        "docker login -u me -p SECRET",
        "mysql -pSECRET",
        "mysql -p$SECRET",
        "sshpass -p SECRET ssh host",
        "curl -u me:SECRET host",
        "curl -H 'Authorization: Bearer SECRET' host",
        "git clone https://me:SECRET@host/repository",
        "wget https://host/model?signature=SECRET",
        """serve --config '{"clientSecret": "two SECRET"}'""",
    ],
)
def test_a_secret_is_hidden_in_arguments_in_a_script_and_in_a_label(line):
    line = line.replace("SECRET", SECRET)
    for shown in (shown_command(shlex.split(line), ()), shown_command(["sh", "-c", line], ())):
        assert SECRET not in " ".join(shown)
    assert SECRET not in shown_label("usage", line, ())


@pytest.mark.parametrize(
    "line",
    [
        "/opt/nvidia/nvidia_entrypoint.sh",
        "/bin/bash --login -c",
        "conda run --no-capture-output -p /opt/conda/envs/py311 python3.11",
        "vllm serve meta-llama/Llama-3.1-8B-Instruct --tokenizer bert --no-auth --port 8000",
        "sshd -D -p 2222",
        "daphne -p $PORT app:application",
        "gosu -u 1000:1000 python -u train.py",
        "echo 2.0.1-gpu-py310-cu118-ubuntu20.04-ec2",
    ],
)
def test_an_ordinary_command_is_kept_whole(line):
    assert shown_command(line.split(), ["TOKENIZERS_PARALLELISM=false"]) == tuple(line.split())


def test_what_follows_a_secret_can_still_be_compared():
    assert shown_command(["serve", "--token", SECRET, "--port", "80"], ()) == (
        ("serve", "--token", "[hidden]", "--port", "80")
    )


def test_the_value_of_a_secret_variable_is_hidden_under_any_name():
    assert shown_command(["serve", SECRET], [f"HF_TOKEN={SECRET}"]) == ("serve", "[hidden]")


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("org.opencontainers.image.revision", "9b48c7e0" * 5, True),
        ("org.opencontainers.image.base.digest", "sha256:" + "9b48c7e0" * 8, True),
        ("org.opencontainers.image.authors", "ML Platform <ml@example.com>", True),
        ("wandb", "9b48c7e0" * 5, False),
        ("deploy.password", SECRET, False),
    ],
)
def test_labels(name, value, is_kept):
    assert shown_label(name, value, ()) == (value if is_kept else "[hidden]")


def test_a_generated_token_is_hidden_with_no_name_beside_it():
    generator, alphanumeric = random.Random(0), string.ascii_letters + string.digits

    def some(letters, length):
        return "".join(generator.choices(letters, k=length))

    for _ in range(500):
        for token in [
            "hf_" + some(string.ascii_letters, 34),
            "ghp_" + some(alphanumeric, 36),
            "glpat-" + some(alphanumeric + "_-", 20),
            some(alphanumeric + "+/", 40),
            some("0123456789abcdef", 32),
            str(uuid.UUID(int=generator.getrandbits(128))),
        ]:
            assert shown_command(["serve", token], ()) == ("serve", "[hidden]"), token


@given(st.lists(st.text(st.characters(exclude_characters="\0"))))
def test_any_arguments_can_be_shown(arguments):
    assert len(shown_command(arguments, ())) <= len(arguments)
