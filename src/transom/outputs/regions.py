"""Measurements: a row for each instance or connected region, and each image's counts and total areas."""

from collections.abc import Sequence

from transom.outputs.base import Answer, Destination
from transom.outputs.folder import OutputFolder
from transom.outputs.table import Row, TableWriter
from transom.tasks.answers.base import Form, Prediction
from transom.tasks.answers.measures import Region, Total


class _Totals(TableWriter):
    shared_file = "region-totals.csv"

    def rows(self, result: Answer) -> list[Row]:
        totals = result["measures"]["totals"] or {None: Total(count=0, area=0)}
        return [{"class": name, **total, "unit": result["measures"]["unit"]} for name, total in totals.items()]


class Regions(TableWriter):
    """For results that have been measured."""

    shared_file = "regions.csv"
    header = ("class", *(key for key in list(Region.__annotations__)[1:] if key in Region.__required_keys__), "unit")

    def __init__(self, folder: OutputFolder, classes: Sequence[str]) -> None:
        super().__init__(folder, classes)
        self._totals = _Totals(folder, classes)

    @classmethod
    def holds(cls, prediction: Prediction) -> bool:
        return prediction.has_regions

    def start(self, form: Form) -> None:
        super().start(form)
        self._totals.start(form)

    def rows(self, result: Answer) -> list[Row]:
        rows = [{**each, "unit": result["measures"]["unit"]} for each in result["measures"]["regions"]]
        return [{"class": row.pop("label"), **row} for row in rows]

    def write(self, result: Answer, converted: tuple[str | None, list[Row]], destination: Destination) -> None:
        super().write(result, converted, destination)
        self._totals.write(result, (converted[0], self._totals.rows(result)), destination)

    def close(self) -> None:
        super().close()
        self._totals.close()
