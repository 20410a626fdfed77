"""The anomaly task."""

from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from transom.tasks.anomaly.evaluator import AnomalyEvaluator
from transom.tasks.anomaly.objective import AnomalyObjective
from transom.tasks.anomaly.predictor import Inspector
from transom.tasks.dense import SIZE_KEYS
from transom.tasks.parts import ExportSpec, Outputs, Runner
from transom.tasks.parts.tiles import Tiles
from transom.tasks.pixels import Shape
from transom.tasks.task import Parts


class AnomalyExport(ExportSpec[Inspector]):
    output_axes: ClassVar = {"heat": {0: "batch", 1: "rows", 2: "columns"}}
    answer_axes: ClassVar = {"score": {}, "anomalous": {}, "heat": {0: "rows", 1: "columns"}}
    preprocessing_keys = SIZE_KEYS | {"crop_pct", "crop_mode"}
    calibration_keys: ClassVar = {"threshold"}

    def module(self, network: nn.Module) -> nn.Module:
        return network

    @property
    def tiles(self) -> Tiles | None:
        return self.predictor.tiles

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        heat = outputs["heat"][0]
        score = heat.amax((0, 1))
        return {"score": score, "anomalous": score >= self.predictor.threshold, "heat": heat}

    def predicted(self, run: Runner, pixels: Tensor, shape: Shape) -> Outputs:
        return self.final_outputs({"heat": self.predictor.heat_of(run, pixels)[None]}, shape)

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """Each place's verdict."""
        return ((ours["heat"] >= self.predictor.threshold) == (theirs["heat"] >= self.predictor.threshold)).flatten()


ANOMALY = Parts(AnomalyObjective, Inspector, AnomalyEvaluator, AnomalyExport, Path(__file__).with_name("anomaly.yaml"))
