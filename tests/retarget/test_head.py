import numpy as np
import pytest
import torch

from recntk.evaluate.report import judge
from recntk.retarget import head as heads
from recntk.retarget.head import Settings, held_out, train_head
from tests.helpers import assert_close

TWINS = {
    "softmax": lambda z, y: torch.nn.functional.cross_entropy(z, y.argmax(1), reduction="none")[:, None],
    "log": lambda z, y: torch.nn.functional.soft_margin_loss(z, y, reduction="none"),
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "smooth-hinge": lambda z, y: torch.nn.functional.huber_loss((z * y).clamp(max=1), y * y, reduction="none"),
}


def blobs(count=40, width=6):
    random, classes = np.random.RandomState(0), np.arange(count) % 3
    features = random.randn(3, width)[classes] + random.randn(count, width)
    return features * random.uniform(1, 5, width) + 20, classes, random.uniform(0.5, 2, count)


def objective_and_gradient(head, features, classes, importance, strength):
    """The documented objective, on standardised features, by PyTorch."""
    weights = np.vstack([head.weights * features.std(0)[:, None], head.bias + features.mean(0) @ head.weights])
    weights = torch.tensor(weights, requires_grad=True)
    scores = torch.tensor((features - features.mean(0)) / features.std(0)) @ weights[:-1] + weights[-1]
    losses = TWINS[head.loss](scores, torch.tensor(np.eye(3)[classes] * 2 - 1)).sum(1)
    value = (losses * torch.tensor(importance)).mean() + strength / 2 * (weights**2).sum()
    value.backward()
    return value.item(), weights.grad.numpy()


@pytest.mark.parametrize("loss", TWINS)
@pytest.mark.parametrize(("width", "rotated"), [(6, 3000), (60, 3000), (6, 0)])
def test_the_head_minimises_its_objective_and_the_gap_bounds_the_rest(loss, width, rotated, monkeypatch):
    monkeypatch.setattr(heads, "_MOST_ROTATED", rotated)
    features, classes, importance = blobs(width=width)
    best = train_head(features, classes, 3, Settings(loss, 0.05, 1e-12), importance)
    lowest, gradient = objective_and_gradient(best, features, classes, importance, 0.05)
    assert abs(gradient).max() < 1e-6
    early = train_head(features, classes, 3, Settings(loss, 0.05, 1e-12, max_epochs=2), importance)
    assert early.epochs == 2
    assert 0 < objective_and_gradient(early, features, classes, importance, 0.05)[0] - lowest <= early.gap
    assert train_head(features, classes, 3, Settings(loss, 0.05, 1e-2), importance).epochs < best.epochs


def test_a_constant_or_barely_moving_feature_gets_no_large_weight():
    features, classes, _ = blobs()
    features[:, 0], features[:, 1] = 3, 1e-9 * classes
    assert abs(train_head(features, classes, 3, Settings()).weights[:2]).max() < 1e-3
    with pytest.raises(ValueError, match="same features"):
        train_head(np.ones((6, 2)), classes[:6], 3, Settings())


@pytest.mark.parametrize("wrong", [{"loss": "hinge"}, {"regularization": 0}, {"precision": np.nan}, {"max_epochs": 0}])
def test_bad_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Settings(**wrong)


def test_the_report_counts_by_class():
    scores = np.array([[9, 1, 0], [4, 6, 0], [3, 7, 0], [4, 5, 0], [2, 8, 0]]) / 10
    report = judge(scores, np.array([0, 0, 1, 1, 1]), True, lambda at: (str(at), None))
    assert report.confusion.tolist() == [[1, 1, 0], [0, 3, 0], [0, 0, 0]] and report.accuracy == 0.8
    figures = np.array([report.precision, report.recall, report.f1, report.auc])
    assert_close(figures[:, :2], np.array([[1, 3 / 4], [1 / 2, 1], [2 / 3, 6 / 7], [5.5 / 6, 5 / 6]]))
    assert np.isnan(figures[:, 2]).all()


def test_each_class_gives_its_share_and_keeps_a_image():
    classes = np.repeat([0, 1, 2], [20, 2, 1])
    assert np.bincount(classes[held_out(classes, 0.2, 0)], minlength=3).tolist() == [4, 1, 0]
    assert not held_out(classes, 0, 0).any()
    assert (held_out(classes, 0.2, 0) != held_out(classes, 0.2, 1)).any()
