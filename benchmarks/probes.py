"""How well backbones' features separate classes, from training images alone. It is for choosing among grafts.

Each image is classified by a ridge regression on all the others. The margin moves more smoothly than top-1 does.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifierCV

import transom

RIDGES = (0.1, 0.3, 1, 3)  # for vectors of length 1


def left_out_scores(vectors, labels):
    """Top-1, and the mean lead of the true class over the best other, at the ridge that fits best."""
    fit = RidgeClassifierCV(RIDGES, scoring="accuracy", store_cv_results=True).fit(vectors, labels)
    is_true = labels[:, None] == fit.classes_
    errors = np.square(fit.cv_results_ - (2 * is_true - 1)[..., None]).mean((0, 1))
    scores = fit.cv_results_[..., errors.argmin()]
    leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(1)
    return 100 * (leads > 0).mean(), leads.mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="each with class folders under train/")
    parser.add_argument("--models", nargs="+", default=["swin_tiny", "win_tiny", "lgvit_tiny"])
    arguments = parser.parse_args()
    for name in arguments.models:
        model = transom.load(name, precision="fp32")
        for folder in arguments.sets:
            files = sorted(folder.glob("train/*/*"))
            top1, margin = left_out_scores(model.embed(files), np.array([file.parent.name for file in files]))
            print(f"{folder.name}, {name}: top-1 {top1:.1f}, margin {margin:.3f}", flush=True)
