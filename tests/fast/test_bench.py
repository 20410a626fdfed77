import pytest
import torch

import transom
from tests.helpers import tiny
from transom.engine.measure import peak_mib, take_turns
from transom.fast import hardware


def test_timing_waits_for_the_chosen_card(monkeypatch):
    waited, second = [], torch.device("cuda:1")
    monkeypatch.setattr(torch.accelerator, "synchronize", waited.append)
    take_turns({"job": list}, 1, second)
    assert set(waited) == {second}


def test_a_card_that_is_not_there_is_an_error():
    with pytest.raises(transom.InputError, match="no device"):
        transom.bench("win_tiny", device=f"cuda:{torch.cuda.device_count()}")


def test_peak_memory_counts_what_is_alive_together():
    def job():
        for _ in range(3):
            torch.empty(1 << 18).view(4, -1).add(1)

    assert peak_mib(job) == 2


@pytest.mark.skipif(not hardware.cpu_has_int8(), reason="int8 needs an x86 CPU with AVX2")
def test_int8_is_timed_for_inference_only(tmp_path):
    folder = transom.save_model(tiny("win_tiny"), tmp_path)
    result = transom.bench(folder, size=32, batch_size=1, rounds=1, precision="int8", device="cpu")
    assert result["precision"] == "int8" and result["speed"] > 0 and result["models"][0]["peak_mib"] > 0
    with pytest.raises(transom.InputError, match="--train"):
        transom.bench(folder, precision="int8", train=True)
