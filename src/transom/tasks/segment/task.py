"""The segmentation task."""

from pathlib import Path

from transom.tasks.segment.evaluator import MaskEvaluator
from transom.tasks.segment.export import MaskExport
from transom.tasks.segment.objective import MaskObjective
from transom.tasks.segment.predictor import Segmenter
from transom.tasks.task import Parts

SEGMENT = Parts(MaskObjective, Segmenter, MaskEvaluator, MaskExport, Path(__file__).with_name("segment.yaml"))
