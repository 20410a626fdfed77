"""One prediction in each precision, on whatever processor this is. `make arm` runs it on aarch64."""

import pytest

import transom
from transom.api.predicting.predict import DEMO_PHOTO
from transom.fast.hardware import cpu_has_int8


def best_class(name, precision):
    return transom.predict(name, DEMO_PHOTO, device="cpu", precision=precision)[0].top[0]


@pytest.fixture(scope="module", params=["win_tiny", "lgvit_tiny"])
def plain(request):
    with transom.reference_path():
        return request.param, best_class(request.param, "fp32")


@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-4), ("auto", 0.03), ("bf16", 0.03), ("int8", 0.08)])
def test_a_precision_gives_the_plain_layers_answer_or_is_refused(plain, precision, tolerance):
    name, wanted = plain
    if precision == "int8" and not cpu_has_int8():
        with pytest.raises(transom.InputError, match="int8 runs only on x86"):
            best_class(name, precision)
        return
    best = best_class(name, precision)
    assert "cat" in best["label"] and best["score"] == pytest.approx(wanted["score"], abs=tolerance)
