import io
import json
import shutil
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import transom
from tests.helpers import COLOURS, ROOT, class_folders, fields_of, noise, run, save, scene, tiny, write
from transom.api.predicting.predict import DEMO_PHOTO
from transom.api.sources import open_network
from transom.data.labels.objects import decode_mask
from transom.data.media.images import read_image
from transom.deploy import end_to_end, graph, verify
from transom.deploy.build import build_file
from transom.deploy.runtime import open_session, runner_of
from transom.files import read_json
from transom.models.spec import ModelSpec, Preprocessing
from transom.tasks.detect.masks import paste
from transom.tasks.task import Task

# Tracing a backbone for every size is the costliest step of the suite, so only these three are traced.
TASKS = ["classify", "segment", "instances"]
SIZE_ARITHMETIC = {"Shape", "Range", "Mod", "If", "NonZero", "Equal", "Less"}


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """`exported(task)` gives the float file of that task's model."""
    folder = tmp_path_factory.mktemp("onnx")

    def get(task):
        if not (path := folder / f"{task}.onnx").exists():
            assert transom.export(trained(task)[1], path)["max_difference"] < 1e-3
        return path

    return get


def load(model):
    return transom.load(model, device="cpu", precision="auto" if model.suffix == ".onnx" else "fp32")


def traced_as(path):
    """Tracing a backbone for every size is slow, so further exports take the graph of the first."""
    return mock.patch.object(graph, "network_graph", lambda *_: onnx.load(path))


def with_preprocessing(run_folder, path, **changes):
    config = json.loads((shutil.copytree(run_folder / "model", path) / "config.json").read_text())
    config["preprocessing"] |= changes
    (path / "config.json").write_text(json.dumps(config))
    return path


def metadata_of(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def ranks_in(model):
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    return [len(value.type.tensor_type.shape.dim) for value in values]


def assert_same_answer(outputs, result):
    """An end-to-end file's outputs, by name, against `predict`'s result."""
    found = result.prediction
    if "ids" in outputs:
        assert (outputs["ids"] == found.ids).mean() > 0.995
    elif "boxes" in outputs:
        assert outputs["labels"].tolist() == found.labels.tolist()
        np.testing.assert_allclose(outputs["boxes"], found.boxes, atol=1)
        np.testing.assert_allclose(outputs["scores"], found.scores, atol=0.02)
        for mask, rle in zip(outputs.get("masks", ()), found.masks or (), strict=True):
            assert (mask == decode_mask(rle, mask.shape)).mean() > 0.995
    else:
        np.testing.assert_allclose(outputs["scores"][found.labels], found.scores, atol=0.02)
        assert sorted(outputs.get("tags", found.labels)) == sorted(found.labels)


def assert_answers_as(model, path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    for image, result in zip(images, load(model).predict(images), strict=True):
        assert_same_answer(dict(zip(names, session.run(None, {"image": image}), strict=True)), result)


def run_example(path, image):
    script = str(ROOT / "examples/onnxruntime_alone.py")
    code = f"import runpy, sys\nsys.modules.update(torch=None, transom=None, onnx=None)\nrunpy.run_path({script!r})"
    return run([sys.executable, "-c", code, path, image]).stdout


PICTURES = [scene(3)[0], scene(4)[0].repeat(5, 0).repeat(5, 1), scene(5, 301, 133)[0], noise(33, 47), noise(1, 1)]


@pytest.mark.parametrize("task", TASKS)
def test_the_file_predicts_and_scores_as_pytorch_does(task, trained, exported):
    data, folder, result = trained(task)
    images = [scene(3)[0], scene(4, 300, 700)[0], noise(33, 47)]
    for ours, theirs in zip(*(load(model).predict(images) for model in (folder, exported(task))), strict=True):
        for name, value in fields_of(ours.prediction).items():
            other = getattr(theirs.prediction, name)
            if name == "ids":
                assert (value == other).mean() > 0.9999
            else:
                assert value == other if name == "masks" else np.allclose(value, other, atol=1e-2)
    key = transom.load(folder).task.score_key
    assert transom.evaluate(exported(task), data)[key] == pytest.approx(result[key], abs=0.05)
    assert str(ROOT).encode() not in exported(task).read_bytes()


@pytest.mark.parametrize("task", ["classify", "segment"])
@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (5, 3, 129, 97), (1, 3, 401, 613)])
@torch.no_grad()
def test_first_output_is_the_logits_at_any_batch_and_size(task, shape, trained, exported):
    model, images = transom.load(trained(task)[1], device="cpu", precision="fp32"), torch.randn(shape)
    logits = onnxruntime.InferenceSession(exported(task)).run(None, {"images": images.numpy()})[0]
    assert logits.shape == (shape[0], 3, *(shape[2:] if task == "segment" else ()))
    np.testing.assert_allclose(logits, model.task.export.module(model.network)(images)[0], atol=1e-3)


def assert_none_then_some(model, layer):
    """A detector's graph finds objects, and gives empty outputs once the bias `layer` silences it."""
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    busy = {"images": (scene(3)[0].transpose(2, 0, 1)[None] / 64 - 2).astype(np.float32)}
    assert len(onnxruntime.InferenceSession(model.SerializeToString()).run(None, busy)[0]) > 0
    (bias,) = (each for each in model.graph.initializer if each.name.endswith(layer))
    silent = np.full(bias.dims, -50, np.float32)
    silent[0] = 50 if layer == "cls_score.bias" else -50  # class 0 is Mask R-CNN's background
    bias.raw_data = silent.tobytes()
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, busy)
    assert [each.shape for each in outputs] == [(0, 4), (0,), (0,), (0, 28, 28)][: len(outputs)]


def test_no_detections_then_some_and_a_batch_of_one(exported):
    assert_none_then_some(onnx.load(exported("instances")), "class_logits.bias")


class StridedStages(torch.nn.ModuleList):
    """Maps of a backbone's shapes, which take far less time to trace."""

    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 32 << stage, 3, 4 << stage, padding=1) for stage in range(4))

    def forward_stages(self, images):
        return [self.untied(conv(images).permute(0, 2, 3, 1)) for conv in self]

    def untied(self, x):
        """On a blank image all cells would tie, and runtimes break ties differently."""
        rows, columns, channels = (torch.arange(count).float() for count in x.shape[1:])
        return x + (0.7 * rows[:, None, None] + channels).sin() * (1.3 * columns[:, None] - 2 * channels).sin()


@pytest.mark.parametrize("task, layer", [("detect", "cls_logits.bias"), ("instances", "cls_score.bias")])
def test_the_papers_heads_export_for_every_size(task, layer):
    head = {"head_kind": "anchors", "head_width": 16, "head_convs": 1, "group_norm": True}
    head |= {"proposals": 50, "box_voting": True} if task == "instances" else {}
    detector = Task(ModelSpec(architecture="win_tiny", task=task, classes=["a", "b"], head=head))
    network = detector.predictor.build(tiny("win_tiny"))
    network.backbone = StridedStages()
    next(bias for name, bias in network.named_parameters() if name.endswith(layer)).data.normal_(std=0.1)
    content, _, checks = build_file(detector, network.eval(), read_image(DEMO_PHOTO), int8=False, with_ends=False)
    assert checks["max_difference"] < 1e-3
    assert_none_then_some(onnx.load_from_string(content), layer)


@pytest.mark.parametrize("task", ["detect", "instances"])
def test_a_fixed_detector_that_finds_nothing_in_the_photo_is_still_checked(task):
    head = {"head_kind": "anchors", "head_width": 16, "head_convs": 1, "group_norm": True}
    detector = Task(ModelSpec(architecture="win_tiny", task=task, classes=["a"], head=head))
    detector.spec.preprocessing.fixed_shape = 96, 128
    network, photo = detector.predictor.build(tiny("win_tiny")).eval(), read_image(DEMO_PHOTO)
    network.backbone, (name, entries) = StridedStages(), network.score_bias
    network.get_parameter(name).data[entries] = -12
    content, _, checks = build_file(detector, network, photo, int8=False, with_ends=False)
    assert 0 < checks["max_difference"] < 1e-3
    network.backbone[2].weight.data.neg_()
    with traced_as(io.BytesIO(content)), pytest.raises(transom.InputError, match="differ"):
        build_file(detector, network, photo, int8=False, with_ends=False)


def test_a_detector_that_finds_nothing_is_still_checked_and_int8_shows_its_change(trained, exported):
    (task, network), model = open_network(trained("instances")[1]), onnx.load(exported("instances"))
    bias, photo = network.class_logits.bias.data.sub_(20), read_image(DEMO_PHOTO)
    next(each for each in model.graph.initializer if each.name == "class_logits.bias").raw_data = bias.numpy().tobytes()
    with traced_as(io.BytesIO(model.SerializeToString())):
        checks = build_file(task, network, photo, int8=True, with_ends=False)[2]
    assert 0 < checks["max_difference"] < 1e-3 < checks["int8_max_difference"] and checks["int8_same_answers"] is None


def test_a_fixed_detector_of_crowds_ranks_no_more_at_once_than_tensorrt_can():
    head = {"head_kind": "anchor_free", "head_width": 16, "head_convs": 1, "group_norm": True, "detections": 400}
    detector = Task(ModelSpec(architecture="win_tiny", task="detect", classes=list("abcdefgh"), head=head))
    detector.spec.preprocessing.fixed_shape = 256, 256
    network = detector.predictor.build(tiny("win_tiny")).eval()
    network.backbone = StridedStages()
    network.class_logits.bias.data.zero_()
    network.class_logits.weight.data.normal_()
    model = onnx.load_from_string(build_file(detector, network, read_image(DEMO_PHOTO), False, False)[0])
    rankings = [node.output for node in model.graph.node if node.op_type == "TopK"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for pair in rankings for name in pair)
    outputs = open_session(model.SerializeToString()).run(None, {"images": torch.randn(1, 3, 256, 256).numpy()})
    values, indices = outputs[3::2], outputs[4::2]
    assert [len(each) for each in indices] == [3840, 3840, 320] and len(np.unique(np.concatenate(indices))) == 8000
    assert (np.diff(np.concatenate(values)) <= 0).all()


class FindsNothing(torch.nn.Module):
    def forward(self, images):
        scores = images.flatten()[:1].index_select(0, (images.flatten()[:1] > 1000).nonzero()[:, 0])
        return scores[:, None].repeat(1, 4), scores, scores.long(), scores[:, None, None].repeat(1, 28, 28)


def test_the_check_notices_wrong_steps_around_a_detector_that_finds_nothing(monkeypatch):
    preprocessing = Preprocessing(size=None, tile=520, tile_overlap=64)  # only its largest picture takes tiles
    task = Task(ModelSpec(architecture="win_tiny", task="instances", classes=["a", "b"], preprocessing=preprocessing))
    network = graph.any_size_graph(task, FindsNothing())
    ends, run = end_to_end.Ends(task, network), runner_of(open_session(network.SerializeToString()))
    stand_in = graph.any_size_graph(task, task.export.stand_in())
    monkeypatch.setattr(verify, "any_size_graph", lambda *_: stand_in)
    monkeypatch.setattr(verify, "CHECKED_SIZES", [(33, 47)])
    assert verify.compare_ends(task, ends, network, run, read_image(DEMO_PHOTO)) >= verify.LEAST_AGREEMENT
    faults = {
        "detect_in_tiles": lambda detect, image, *_: detect([image])[0],
        "in_image_pixels": lambda boxes, *_: boxes * 0.9,
        "paste": lambda patches, *rest: paste(patches * 0.9, *rest),
    }
    for name, wrong in faults.items():
        with mock.patch(f"transom.tasks.detect.export.{name}", wrong):
            assert verify.compare_ends(task, ends, network, run, read_image(DEMO_PHOTO)) < verify.LEAST_AGREEMENT, name


def test_int8_is_smaller_close_and_cannot_saturate(trained, exported, tmp_path):
    (data, folder, result), source = trained("classify"), exported("classify")
    with traced_as(source):
        report = transom.export(folder, path := tmp_path / "int8.onnx", int8=True, data=data)
    assert report["model_top1"] == report["file_top1"] == result["top1"]
    assert report["max_difference"] < report["int8_max_difference"] < 0.5
    assert path.stat().st_size < 0.4 * source.stat().st_size
    matrices = [each for each in onnx.load(path).graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(onnx.numpy_helper.to_array(each).astype(int)).max() for each in matrices) * 255 * 2 <= 32767
    assert transom.evaluate(path, data)["top1"] == result["top1"]
    alone, beside = (transom.load(path).predict(images)[0] for images in ([noise()], [noise(), scene(1)[0]]))
    assert alone.top == beside.top
    assert transom.bench(path, size=32, batch_size=1, rounds=1, compile=False)["speed"] > 0


def test_a_file_that_differs_is_not_written(trained, exported, tmp_path, monkeypatch):
    other = transom.save_model(tiny("win_tiny", num_classes=3), tmp_path / "other")
    with_bands = with_preprocessing(trained("classify")[1], tmp_path / "bands", bands=[2, 1, 0])
    with traced_as(exported("classify")):
        with pytest.raises(transom.InputError, match="differ"):
            transom.export(other, tmp_path / "model.onnx")
        monkeypatch.setattr(end_to_end, "as_image", lambda picture, _: picture.permute(2, 0, 1)[torch.arange(3)])
        with pytest.raises(transom.InputError, match="end-to-end values"):
            transom.export(with_bands, tmp_path / "model.onnx", end_to_end=True)
    assert sorted(tmp_path.iterdir()) == [with_bands, other]


def test_export_replaces_only_its_own_files(trained, exported, tmp_path):
    foreign = onnx.load(exported("classify"))
    del foreign.metadata_props[:]
    for content in (foreign.SerializeToString(), b"not a model at all"):
        (path := tmp_path / "theirs.onnx").write_bytes(content)
        with pytest.raises(transom.InputError, match="did not write it"):
            transom.export(trained("classify")[1], path)
        assert path.read_bytes() == content
    with traced_as(own := shutil.copy(exported("classify"), tmp_path / "own.onnx")):
        transom.export(trained("classify")[1], own, int8=True)
    assert metadata_of(own)["precision"] == "int8"


def test_metadata_holds_only_what_applies(exported):
    detector, classifier = metadata_of(exported("instances")), metadata_of(exported("classify"))
    assert not any(word in json.dumps(detector) for word in ("crop_pct", "temperature"))
    assert not any(word in json.dumps(classifier) for word in ("tile", "classes_overlap"))
    assert 0 < json.loads(detector["calibration"])["threshold"] < 1 and "crop_pct" in classifier["preprocessing"]


def end_to_end_file(task, trained, exported, folder, **preprocessing):
    """A copy of that task's model with other `preprocessing`, and its file."""
    model = with_preprocessing(trained(task)[1], folder / "model", **preprocessing)
    with traced_as(exported(task)):
        transom.export(model, path := folder / "whole.onnx", end_to_end=True)
    onnx.checker.check_model(path)
    return model, path


def mosaic(rows, columns):
    """Two objects in each of its scenes."""
    return np.vstack([np.hstack([scene([row, column])[0] for column in range(columns)]) for row in range(rows)])


def assert_scores_as_trained(task, trained, path):
    (data, _, result), key = trained(task), transom.load(path).task.score_key
    assert transom.evaluate(path, data)[key] == pytest.approx(result[key], abs=0.05)


def test_an_end_to_end_classifier_gives_predicts_answers_without_torch(trained, exported, tmp_path):
    model, path = end_to_end_file("classify", trained, exported, tmp_path)
    assert_answers_as(model, path, PICTURES)
    assert_scores_as_trained("classify", trained, path)
    assert "preprocessing" not in metadata_of(path)
    assert "green" in run_example(path, trained("classify")[0] / "val/green/0.png")


def test_an_end_to_end_segmenter_works_in_tiles_and_bands_of_rows(trained, exported, tmp_path, monkeypatch):
    monkeypatch.setattr("transom.tasks.segment.tiling._BAND", 50_000)
    model, path = end_to_end_file("segment", trained, exported, tmp_path, tile=200)
    assert_answers_as(model, path, [*PICTURES, large := mosaic(5, 7)])
    (ids,) = onnxruntime.InferenceSession(path).run(None, {"image": large})
    in_tiles, whole = (load(each).predict([large])[0].prediction.ids for each in (model, trained("segment")[1]))
    assert (ids != in_tiles).sum() < (whole != in_tiles).sum() / 10
    assert_scores_as_trained("segment", trained, path)
    assert "green" in run_example(path, save(tmp_path / "a.png", PICTURES[0]))


def test_an_end_to_end_detector_finds_predicts_objects_in_tiles(trained, exported, tmp_path):
    tiled = {"size": None, "max_size": None, "scale": 1, "tile": 128, "tile_overlap": 48}
    model, path = end_to_end_file("instances", trained, exported, tmp_path, **tiled)
    assert_answers_as(model, path, [*PICTURES, large := mosaic(10, 14)])
    assert len(transom.load(path).predict([large])[0].prediction.boxes) > 200
    assert_scores_as_trained("instances", trained, path)
    assert "green" in run_example(path, save(tmp_path / "a.png", PICTURES[0]))


def test_one_size_is_refused_where_it_would_shrink_what_predict_tiles(trained, tmp_path):
    tiled = {"size": None, "max_size": None, "tile": 128, "trained_sizes": {"short_sides": [600, 640]}}
    model = with_preprocessing(trained("instances")[1], tmp_path / "model", **tiled)
    with pytest.raises(transom.InputError, match=r"in tiles.*Leave out --size"):
        transom.export(model, tmp_path / "whole.onnx", end_to_end=True, size=128)


@pytest.mark.parametrize(
    "changes, stored",
    [
        ({"bands": [3, 1, 0]}, lambda rgb: np.dstack([rgb[..., ::-1] // [1, 1, 9], rgb[..., 0]]).astype(np.uint8)),
        ({"white_level": 4095}, lambda rgb: rgb.astype(np.uint16) * 16),
        ({"black_level": -2, "white_level": 3.1, "bands": [1]}, lambda rgb: np.where(rgb > 9, rgb / 40 - 2, np.nan)),
    ],
)
def test_an_end_to_end_file_takes_its_models_bands_levels_and_crop(changes, stored, trained, exported, tmp_path):
    model, path = end_to_end_file(
        "classify", trained, exported, tmp_path, crop_mode="center", crop_pct=0.875, **changes
    )
    colours = [noise(colour=colour) for colour in COLOURS.values()]
    pictures = [stored(each) for each in (*colours, *PICTURES, scene(1, 64, 900)[0])]
    pictures = [each.astype(np.float32) if each.dtype.kind == "f" else each for each in pictures]
    assert_answers_as(model, path, pictures + ([] if "bands" in changes else [pictures[0][..., :1]]))
    if changes.get("bands") != [1]:
        assert [each.prediction.labels[0] for each in transom.load(path).predict(pictures[:3])] == [0, 1, 2]


def test_data_is_read_as_eval_reads_it(trained, exported, tmp_path):
    """It lacks what training's flag names, and has a class that the model lacks."""
    model = with_preprocessing(trained("classify")[1], tmp_path / "model")
    write(model / "config.json", read_json(model / "config.json") | {"data_flags": {"labels": "labels.csv"}})
    data = class_folders(tmp_path / "data", [("train", 0), ("val", 4)], names=("blue", "green", "pink"))
    with traced_as(exported("classify")):
        report = transom.export(model, tmp_path / "model.onnx", data=data)
    scores = transom.evaluate(model, data, precision="fp32")
    assert (report["images"], report["model_top1"], report["file_top1"]) == (8, scores["top1"], scores["top1"])
    assert "pink" in report["warnings"][0]


def test_a_file_is_scored_on_its_runs_validation_images_in_data_with_no_split(trained, exported, tmp_path):
    data, _, result = trained("classify")
    for file in data.glob("*/*/*.png"):
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        shutil.copy(file, tmp_path / file.parent.name / f"{file.parent.parent.name[0]}x{file.name}")
    scores = transom.evaluate(exported("classify"), tmp_path)
    assert (scores["images"], scores["left_out"]) == (result["images"], {"trained": 18})


def test_a_taggers_file_gives_its_tags(trained, tmp_path):
    data, folder, _ = trained("tag")
    transom.export(folder, path := tmp_path / "whole.onnx", end_to_end=True, size=32)
    assert_answers_as(folder, path, PICTURES)
    assert sorted(run_example(path, data / "val/6.png").split()[::2]) == ["green", "red"]
    model = onnx.load(path)
    inside = {node.op_type for node in model.graph.node if node.output[0].startswith("network/")}
    assert "Conv" in inside and not inside & SIZE_ARITHMETIC and max(ranks_in(model)) <= 5


def test_a_fixed_size_leaves_no_arithmetic_on_sizes_or_indices(trained, tmp_path):
    data, folder, result = trained("segment")
    transom.export(folder, path := tmp_path / "fixed.onnx", size="64x80")
    model = onnx.load(path)
    onnx.checker.check_model(model)
    shapes = [
        [axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in (*model.graph.input, *model.graph.output)
    ]
    assert shapes[0] == [1, 3, 64, 80] and all(map(all, shapes))
    assert max(ranks_in(model)) <= 5
    assert not {node.op_type for node in model.graph.node} & SIZE_ARITHMETIC
    assert {node.domain for node in model.graph.node} == {""}
    key = transom.load(path).task.score_key
    assert transom.evaluate(path, data)[key] == pytest.approx(result[key], abs=0.05)


def test_a_fixed_detector_fits_any_picture_inside_its_input(trained, tmp_path):
    transom.export(trained("instances")[1], path := tmp_path / "fixed.onnx", size="64x96", end_to_end=True)
    assert_answers_as(path, path, PICTURES)
    (small, large) = (each.prediction for each in transom.load(path).predict([scene(4)[0], PICTURES[1]]))
    np.testing.assert_allclose(small.boxes[small.labels.argsort()] * 5, large.boxes[large.labels.argsort()], atol=10)
    assert len(small.boxes) > 0


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "mps"])
def test_a_device_that_the_runtime_lacks_is_an_error(device, exported, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(transom.InputError, match=device):
        transom.load(exported("classify"), device=device)


@pytest.mark.parametrize(
    "name, options", [("win_tiny", {"shift": True, "features_only": True}), ("lgvit_tiny", {"geometry": "coco"})]
)
@torch.no_grad()
def test_backbones_pass_torch_export_with_dynamic_sizes(name, options):
    model = tiny(name, **options)
    height, width = (torch.export.Dim(axis, min=33, max=4096) for axis in "hw")
    free = {0: torch.export.Dim("batch"), 2: height, 3: width}
    program = torch.export.export(model, (torch.randn(2, 3, 224, 224),), dynamic_shapes=(free,)).module()
    for shape in ((1, 3, 33, 47), (3, 3, 225, 223), (1, 3, 448, 448)):
        torch.testing.assert_close(program(images := torch.randn(shape)), model(images), atol=1e-3, rtol=0)
