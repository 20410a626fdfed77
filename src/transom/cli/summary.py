"""What `predict` prints in place of a long list of results."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, cast

from transom.cli.output import table

if TYPE_CHECKING:
    from transom.api.predicting.result import Result
    from transom.tasks.answers.measures import Total
    from transom.tracking.scene import Event, Scene

MOST_LISTED = 20


def _print_classes(rows: list[tuple[Any, ...]]) -> None:
    """A heading, and then the commonest classes first."""
    if len(rows) > 1:
        table(rows[: 1 + MOST_LISTED])
    if len(rows) > 1 + MOST_LISTED:
        print(f"and {len(rows) - 1 - MOST_LISTED} more classes")


class Summary:
    """How often each class was the answer."""

    def __init__(self, classes: list[str]) -> None:
        self.classes, self.results, self.unanswered, self.frames = classes, 0, 0, 0
        self.images: Counter[int] = Counter()
        self.answers: Counter[int] = Counter()
        self.has_objects = False
        self._totals: dict[str, list[Total]] = defaultdict(list)  # by class, one for each image that shows it
        self._unit = ""

    def add(self, result: "Result") -> None:
        answers = result.prediction.answers()
        self.results += 1
        self.frames += "frame" in result
        self.has_objects |= "objects" in result
        self.unanswered += not answers
        self.images.update(set(answers))
        self.answers.update(answers)
        if "measures" in result:
            self._unit = result.measures["unit"]
            for name, total in result.measures["totals"].items():
                self._totals[name].append(total)

    def _measured_rows(self, unit: str) -> list[tuple[Any, ...]]:
        from transom.tasks.answers.measures import area_text

        rows = []
        for name, totals in self._totals.items():
            count, area = sum(each["count"] for each in totals), sum(each["area"] for each in totals)
            rows.append((name, len(totals), count, area_text(area, self._unit), area_text(area / count, self._unit)))
        return [("class", unit, "regions", "total area", "mean area"), *sorted(rows, key=lambda row: -row[2])]

    def print(self) -> None:
        unit, counted = ("frames", "detections") if self.frames else ("images", "objects")
        rows = [(self.classes[label], self.images[label], count) for label, count in self.answers.most_common()]
        counts = [row[: 2 if self.answers == self.images else 3] for row in [("class", unit, counted), *rows]]
        _print_classes(self._measured_rows(unit) if self._unit else counts)
        print(f"{self.results} {unit}" + (f", {self.unanswered} with no answer" if self.unanswered else ""))
        if self.frames and self.has_objects:
            print("An object is detected again in each frame. To count each one once, add --track.")


class TrackSummary:
    """The distinct objects of each class, and what was counted at each line and zone, over all the videos."""

    def __init__(self, classes: list[str]) -> None:
        self.classes, self.results = classes, 0
        self._last: dict[object, Scene] = {}  # of each video; a scene holds the totals so far
        self._seconds: dict[tuple[str, int], float] = defaultdict(float)  # by zone and class

    def add(self, result: "Result") -> None:
        scene = cast("Scene", result.prediction)
        self.results += 1
        self._last[result.source.clip] = scene
        self._add_stays(scene.events)

    def _add_stays(self, events: "tuple[Event, ...]") -> None:
        for each in events:
            if each.passage.seconds_inside is not None:
                self._seconds[each.place, each.label] += each.passage.seconds_inside

    def print(self) -> None:
        distinct, counts = Counter[int](), Counter[tuple[str, str, int]]()
        for scene in self._last.values():
            distinct.update(scene.distinct)
            counts.update(scene.counts)
            self._add_stays(scene.stays)
        _print_classes([("class", "objects"), *((self.classes[label], n) for label, n in distinct.most_common())])
        for place in scene.places:
            backward, forward = place.directions
            rows: list[list[Any]] = [[place.name, forward, backward]]
            for label in sorted({label for name, _, label in counts if name == place.name}):
                entries = counts[place.name, forward, label]
                rows.append([self.classes[label], entries, counts[place.name, backward, label]])
                if (place.name, label) in self._seconds:
                    rows[0][3:] = ["mean seconds inside"]
                    rows[-1].append(self._seconds[place.name, label] / entries)
            print()
            table(rows if len(rows) > 1 else [*rows, ["nothing", 0, 0]])
        print(f"\n{distinct.total()} objects in {self.results} frames")
