import pytest
import torch
from sklearn.linear_model import Ridge

from transom.tasks.ridge import as_logits, balancing_weights, fit_linear


def clusters(counts, width=12, apart=1.0):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    centres = torch.randn(len(counts), width, generator=torch.Generator().manual_seed(0))
    return 3 + apart * centres[labels] + torch.randn(len(labels), width), labels


@pytest.mark.parametrize("width", [5, 40])
def test_the_fit_and_each_left_out_result_are_scikit_learns(width):
    features, labels = clusters([12, 5, 3], width)
    targets, weights = torch.eye(3)[labels], balancing_weights(labels, 1)
    fit = fit_linear(features, targets, weights, torch.zeros(3, width))
    spread = features.std(0, correction=0)
    x, shares = features / (spread + 0.3 * spread.mean()), weights / weights.sum()
    variance = float((shares @ (x - shares @ x).square()).mean())

    def theirs(rows):
        return torch.tensor(Ridge(fit.strength * variance).fit(x[rows], targets[rows], shares[rows]).predict(x)).float()

    torch.testing.assert_close(features @ fit.weight.T + fit.bias, theirs(slice(None)), atol=1e-3, rtol=0)
    left_out = torch.stack([theirs(torch.arange(20) != index)[index] for index in range(20)])
    torch.testing.assert_close(fit.left_out, left_out, atol=1e-3, rtol=0)


def test_an_earlier_head_helps_where_it_is_right_and_is_dropped_where_it_is_wrong():
    (features, labels), (few, their_labels) = clusters([200] * 3, 60, 0.3), clusters([4] * 3, 60, 0.3)
    earlier = fit_linear(features, torch.eye(3)[labels], torch.ones(600), torch.zeros(3, 60)).weight

    def accuracy(start):
        fit = fit_linear(few, torch.eye(3)[their_labels], torch.ones(12), start)
        return float(((features @ fit.weight.T + fit.bias).argmax(1) == labels).float().mean())

    alone = accuracy(torch.zeros(3, 60))
    assert accuracy(earlier) > alone + 0.05 and accuracy(-earlier) == alone


def test_a_rare_class_is_found_as_often_as_a_common_one():
    (features, labels), (new, truth) = clusters([150, 8], 60, 0.3), clusters([500, 500], 60, 0.3)
    weights = balancing_weights(labels, 1)
    weight, bias = as_logits(fit_linear(features, torch.eye(2)[labels], weights, torch.zeros(2, 60)), labels, weights)
    right = ((new @ weight.T + bias).argmax(1) == truth).float()
    assert min(right[:500].mean(), right[500:].mean()) > 0.7
