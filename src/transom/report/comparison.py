"""What `compare --out` writes: the scores, and the classes and the images on which the models differ most."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transom.data.dataset import Sample, class_keys
from transom.engine.evaluation import Scored
from transom.files import OwnFiles
from transom.report.cases import draw_cases
from transom.report.pages import render
from transom.report.scores import class_scores

REPORT = "report.html"
_CLASSES_SHOWN, _IMAGES_SHOWN = 30, 12


def _classes(scored: Sequence[Scored]) -> list[tuple[str, list[float]]]:
    """Each class's score by each model, the widest gap first. The models may order and spell the classes otherwise."""
    columns = []
    for each in scored:
        keys, scores = class_keys(each.evaluator.spec.classes), class_scores(each.scores, each.evaluator.score_key)
        columns.append([(keys[i], scores.get(keys[i])) for i in each.evaluator.mapping.classes if i >= 0])
    rows: dict[str, Any] = {row[0][0]: [score for _, score in row] for row in zip(*columns, strict=True)}
    complete = [(name, scores) for name, scores in rows.items() if None not in scores]
    return sorted(complete, key=lambda row: min(row[1]) - max(row[1]))


def _differing_images(scored: Sequence[Scored], samples: Sequence[Sample]) -> list[int]:
    """By the gap between their own scores, and then by that between the doubts of their labels."""
    gaps = {}
    for index, sample in enumerate(samples):
        own = [each.evaluator.weighable([sample], [each.measures[index]]).score(np.ones((1, 1)))[0] for each in scored]
        reviews = [each.evaluator.review(sample, each.measures[index]) for each in scored]
        if np.ptp(own) or len({len(review.reasons) for review in reviews}) > 1:
            gaps[index] = np.ptp(own), np.ptp([review.doubt for review in reviews])
    return sorted(gaps, key=gaps.__getitem__, reverse=True)


def write_comparison(
    files: OwnFiles,
    scored: Sequence[Scored],
    samples: Sequence[Sample],
    result: Mapping[str, Any],
    title: str,
    root: Path,
) -> str:
    """Write the page, and return its path."""
    shown, classes = _differing_images(scored, samples)[:_IMAGES_SHOWN], _classes(scored)
    cases = [
        draw_cases(each.evaluator, each.run, samples, {i: each.measures[i] for i in shown}, root) for each in scored
    ]
    page = render(
        "comparison.html",
        title=title,
        result=result,
        reach=max(1, *(abs(end) for row in result["models"] for end in row["difference_interval"])),
        classes=classes[:_CLASSES_SHOWN],
        class_count=len(classes),
        images=[[own[index] for own in cases] for index in shown if all(index in own for own in cases)],
    )
    files.write(files.folder / REPORT, page)
    return str(files.folder / REPORT)
