"""Parameters and FLOPs against the papers' tables."""

import pytest

import transom


@pytest.mark.parametrize(
    "name, task, values, millions, gmacs, tolerance",
    [
        ("win_tiny", None, ["kernel_size=3"], 28.33, 4.51, 0.01),
        ("win_tiny", None, ["kernel_size=5"], 28.36, 4.52, 0.01),
        ("win_tiny", None, [], 28.50, 4.56, 0.01),
        ("win_small", None, [], 50, 8.9, 0.01),
        ("win_base", None, [], 88, 15.6, 0.01),
        ("win_tiny", "segment", [], 60, 949, 0.04),
        ("win_small", "segment", [], 81, 1044, 0.04),
        ("win_base", "segment", [], 121, 1196, 0.04),
        ("lgvit_tiny", "segment", ["geometry=ade20k"], 62.5, 946, 0.04),
        ("win_tiny", "instances", [], 48, 268, 0.04),
        ("win_small", "instances", [], 69, 359, 0.04),
        ("win_base", "instances", [], 108, 503, 0.04),
        ("lgvit_tiny", "detect", [], 40, 261, 0.04),
        ("lgvit_tiny", "detect", ["geometry=coco"], 40, 261, 0.04),
    ],
)
def test_the_papers_counts(name, task, values, millions, gmacs, tolerance):
    found = transom.info(name, task=task, set=values)
    assert (found["params"] / 1e6, found["gmacs"]) == pytest.approx((millions, gmacs), rel=tolerance)


def test_upernet_on_swin_by_arithmetic():
    assert transom.info("swin_tiny", task="segment", size="64x64")["params"] == 59_941_862


def test_lgvits_differences_between_block_settings():
    papers = {"local,local": 0.01, "global,global": -0.01, "local,window": -0.11, "window,global": -0.12}
    base = transom.info("lgvit_tiny")["gmacs"]
    ours = {blocks: transom.info("lgvit_tiny", set=[f"blocks={blocks}"])["gmacs"] - base for blocks in papers}
    assert ours == pytest.approx(papers, abs=0.02)


def test_a_run_is_described_as_it_is(trained):
    run = trained("segment")[1]
    found = transom.info(run, size="64x64")
    assert (found["task"], found["classes"]) == ("segment", 3)
    assert found["params"] == sum(parameter.numel() for parameter in transom.load(run).network.parameters())
