"""Declaring a check that has a server."""

from dataclasses import replace

import pytest

from dlmatrix import CATALOG, Check, Server
from dlmatrix.matrix.model.check_problems import check_problems
from dlmatrix.matrix.planning.cost import most_seconds
from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan

SPECS = CATALOG.specs()


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"server": "vllm"}, "Give a Server(...)"),
        ({"server": Server(port="8000")}, "In its Server, port='8000' is not usable"),
        ({"server": Server(port=0)}, "from 1 to 65535"),
        ({"server": Server(ready="health")}, 'Write it like "/health"'),
        ({"server": Server(args=[None])}, "Give a list of strings"),
        ({"server": Server(loopback="no")}, "Give True or False"),
        ({"server": Server(timeout=0)}, "1 or more"),
        ({"server": Server(prepare="absent.py")}, "no script"),
        ({"server": Server(), "hosts": 2}, "runs on one host"),
        ({"server": Server(), "launcher": "serve"}, "Drop hosts, or the launcher"),
    ],
)
def test_a_sloppy_server_is_named(tmp_path, fields, saying):
    [problem] = check_problems(Check("a", __file__, pytest=False, **fields).rooted(tmp_path))

    assert saying in problem


@pytest.mark.parametrize(
    ("facts", "saying"), [({"runtime": "wheels"}, "wheels"), ({"has_with_packages": True}, "--with")]
)
def test_it_is_skipped_where_the_server_would_not_be_the_thing_under_test(facts, saying):
    spec = SPECS["vllm-0.27-gpu-single"]

    assert saying in spec.checks[0].skip_reason(replace(spec.facts, **{"runtime": "image", **facts}))


def test_a_hosts_timer_allows_for_preparing_and_starting():
    check = Check("a", "a.py", server=Server(prepare="b.py", timeout=1000))

    assert most_seconds(check) > most_seconds(replace(check, server=None)) + 2000


@pytest.mark.parametrize(
    ("cell", "check", "model"),
    [
        ("vllm-0.27-gpu-single", "completions", "L4"),
        ("sglang-0.5-gpu-single", "completions", "L4"),
        ("pytorch-2.13-gpu-single", "attention", "L4"),
        ("pytorch-2.13-gpu-single", "mnist", "T4"),
    ],
)
def test_a_newer_gpu_than_a_t4_is_rented_only_for_a_check_that_needs_it(cell, check, model):
    [allocation] = make_plan([SPECS[cell]], PlanOptions(checks=[check]), bundled_types()).allocations

    assert allocation.candidates[0].hardware.accelerator == model
    assert "gpu" in allocation.jobs[0].check.untried_on
