"""MVTec's layout for anomaly detection, which none of the tasks can learn from as it lies."""

import shlex
from collections.abc import Iterator

from transom.data.discover.claims import CLASSES, MASKS, Claim, refused
from transom.data.discover.survey import Survey
from transom.data.listing import folder_of, name_of
from transom.errors import FileError


def _test_folder(survey: Survey, folder: str) -> str | None:
    """The `test` with several classes, beside a `train` that holds only `folder`, called `good`."""
    train = folder_of(folder)
    if (name_of(train).lower(), name_of(folder).lower()) != ("train", "good") or sum(
        survey.listing(train).values()
    ) > 1:
        return None
    test = survey.child(folder_of(train), "test")
    return test if test and sum(survey.listing(test).values()) > 1 else None


def claims(survey: Survey) -> Iterator[Claim]:
    folders = () if survey.given_labels else dict.fromkeys(map(folder_of, survey.images))
    if test := next(filter(None, (_test_folder(survey, folder) for folder in folders)), None):
        cause = (
            "has the MVTec layout, for anomaly detection: train has only good images, and transom learns only classes "
            f"that it has seen. To train on the defects too, give --labels {shlex.quote(survey.relative(test))}"
        )
        yield refused("MVTec", CLASSES + MASKS, survey.labels, FileError(survey.root, cause))
