"""What `eval --out` writes: a page, a row for each image, and the likely label mistakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transom.data.dataset import Sample
from transom.data.listing import text_name
from transom.files import OwnFiles
from transom.report.cases import draw_cases, label_source
from transom.report.pages import render
from transom.report.scores import score_plots
from transom.spreadsheet import BYTE_ORDER_MARK, csv_bytes, csv_lines
from transom.tasks.parts import Evaluator, Review, Runner, Scores

FILES = {"report": "report.html", "image_rows": "images.csv", "label_mistakes": "label-mistakes.csv"}
_MISTAKES_SHOWN = 36


def by_doubt(reviews: Sequence[Review]) -> list[int]:
    """Their indices, with the likeliest label mistake first."""
    return sorted(range(len(reviews)), key=lambda index: -reviews[index].doubt)


def write_evaluation(
    files: OwnFiles,
    evaluator: Evaluator,
    run: Runner,
    samples: Sequence[Sample],
    measures: Sequence[Any],
    scores: Scores,
    title: str,
    root: Path,
) -> dict[str, str]:
    """Write `FILES`, and return their paths. `root` is the data's."""
    reviews, unlearnt = evaluator.reviews(samples, measures)
    ranking = by_doubt(reviews)
    ranks = {index: rank for rank, index in enumerate(ranking, 1)}
    rows = [
        {"image": text_name(sample.name), **review.row, "rank": ranks[index]}
        | {"doubt": round(review.doubt, 4), "reason": review.reason, "labelled_in": label_source(sample, root)}
        for index, (sample, review) in enumerate(zip(samples, reviews, strict=True))
    ]
    mistakes = [index for index in ranking if reviews[index].reason]
    shown = mistakes[:_MISTAKES_SHOWN]
    worst = [index for index in scores.worst if index not in shown]
    cases = draw_cases(evaluator, run, samples, {index: measures[index] for index in shown + worst}, root)
    contents = {
        "report": render(
            "evaluation.html",
            title=title,
            evaluator=evaluator,
            rows=rows,
            reviews=reviews,
            unlearnt=unlearnt,
            files=FILES,
            scores=scores,
            plots=score_plots(scores),
            mistake_count=len(mistakes),
            mistakes={index: cases[index] for index in shown if index in cases},
            worst={index: cases[index] for index in worst if index in cases},
        ),
        "image_rows": csv_bytes(rows),
        "label_mistakes": BYTE_ORDER_MARK + csv_lines([rows[0].keys(), *(rows[index].values() for index in mistakes)]),
    }
    for key, content in contents.items():
        files.write(files.folder / FILES[key], content)
    return {key: str(files.folder / name) for key, name in FILES.items()}
