"""The two detection tasks."""

from pathlib import Path

from transom.tasks.detect.export import BoxExport, OutlineExport
from transom.tasks.detect.predictor import BoxPredictor, OutlinePredictor
from transom.tasks.detect.scoring.evaluator import BoxEvaluator, OutlineEvaluator
from transom.tasks.detect.training.objective import BoxObjective, OutlineObjective
from transom.tasks.task import Parts

_HERE = Path(__file__).parent
DETECT = Parts(BoxObjective, BoxPredictor, BoxEvaluator, BoxExport, _HERE / "detect.yaml")
INSTANCES = Parts(OutlineObjective, OutlinePredictor, OutlineEvaluator, OutlineExport, _HERE / "instances.yaml")
