"""How good the answers are: thresholds, calibration, label mistakes, Grad-CAM and tags.

DATA holds cells, pedestrians, clothing, trash and coco-sample, as docs/figures.md describes them. Each set's model is
trained afresh with the default recipe, unless `--model NAME=MODEL` gives one.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.multiclass import OneVsRestClassifier

import transom
from benchmarks.common import Targets
from transom.api.explain import grad_cam
from transom.api.scoring.unseen import data_to_score
from transom.data.loading import load_for_training
from transom.engine.evaluation import measure_samples
from transom.report.evaluation import by_doubt
from transom.tasks.parts import ClassMapping

SEEDS = range(20)
DETECTION_SETS = ("cells", "pedestrians")


def validation(arguments, name):
    """A set's model, its validation samples and their evaluator."""
    if name not in arguments.models:
        arguments.models[name] = arguments.runs / name
        transom.train(arguments.data / name, arguments.models[name])
    model = transom.load(arguments.models[name])
    data, split = data_to_score(arguments.data / name, [model.task.spec])
    return model, data.splits[split], model.task.evaluator(ClassMapping.of(data, split, model.task.spec))


def other_halves(model, samples, evaluator):
    """For each seed, both random halves of `samples`, each measured with the other's calibration. Images run once."""
    images = [sample.image(model.task.spec.preprocessing) for sample in samples]
    prepared = [model.task.predictor.prepare(image) for image in images]
    with torch.no_grad():
        outputs = [model.run(model.task.predictor.network_input(image)[None]) for image in images]

    def measured(evaluator, indices):
        found = [evaluator.predictor.predict(lambda _, i=i: dict(outputs[i]), [prepared[i]])[0] for i in indices]
        return [samples[i] for i in indices], found

    for seed in SEEDS:
        halves = np.array_split(np.random.default_rng(seed).permutation(len(samples)), 2)
        fitted = [evaluator.calibrated(*measured(evaluator, half))[0] for half in halves]
        yield [(each, measured(each, half)) for each, half in zip(fitted, halves[::-1], strict=True)]


def thresholds(targets, arguments):
    for name in DETECTION_SETS:
        halves = [evaluator.summarise(*half) for (evaluator, half), _ in other_halves(*validation(arguments, name))]
        gaps = [max(each.by_threshold["f1"]) - each.metrics["f1"] for each in halves]
        print(f"{name}: F1 {np.mean([each.metrics['f1'] for each in halves]):.1f}, worst gap {max(gaps):.2f}")
        targets.check(f"{name}, points of F1 below the best threshold's", np.mean(gaps), "<=", 2)


def calibration(targets, arguments):
    """The halves are pooled: on 170 images, chance alone gives a perfectly calibrated model an error of 7."""
    alone, errors = [], []
    for (evaluator, (first, ours)), (_, (second, theirs)) in other_halves(*validation(arguments, "clothing")):
        alone.append(evaluator.summarise(first, ours).metrics["ece"])
        errors.append(evaluator.summarise(first + second, ours + theirs).metrics["ece"])
    print(f"clothing: calibration error {np.mean(alone):.2f} on one half, and at worst {max(errors):.2f} on both")
    targets.check("clothing, expected calibration error", np.mean(errors), "<=", 6)


def label_mistakes(targets, arguments):
    model, samples, evaluator = validation(arguments, "trash")
    measures, classes, shares = (
        measure_samples(evaluator, model.run, samples, model.device),
        len(model.classes),
        [],
    )
    for seed in SEEDS:
        generator, noisy = np.random.default_rng(seed), list(samples)
        changed = generator.choice(len(samples), len(samples) // 20, replace=False)
        for index in changed:
            noisy[index] = replace(
                samples[index], label=(samples[index].label + generator.integers(1, classes)) % classes
            )
        ranking = by_doubt(evaluator.reviews(noisy, measures)[0])
        shares.append(100 * np.isin(changed, ranking[: len(samples) // 10]).mean())
    print(f"trash: at worst {min(shares):.0f}%")
    targets.check("trash, % of changed labels in the first tenth of the ranking", np.mean(shares), ">=", 70)


def heat(targets, arguments):
    for name in DETECTION_SETS:
        model, samples, evaluator = validation(arguments, name)
        shares = {label: [] for label in evaluator.mapping.classes}
        for sample in samples[: arguments.heat_images]:
            for label in {each.label for each in sample.objects}:
                inside = np.zeros(sample.shape, bool)
                for x0, y0, x1, y1 in (map(round, each.box) for each in sample.objects if each.label == label):
                    inside[y0:y1, x0:x1] = True
                coarse = grad_cam(model, sample.file, evaluator.mapping.classes[label]).heat
                fine = np.asarray(Image.fromarray(coarse).resize(sample.shape[::-1], Image.Resampling.BILINEAR))
                shares[evaluator.mapping.classes[label]].append((fine[inside].sum() / (fine.sum() or 1), inside.mean()))
        for label, pairs in shares.items():
            on_boxes, area = 100 * np.mean(pairs, 0)
            what = f"{name}, % of the heat on {model.classes[label]} boxes, which cover {area:.0f}%"
            targets.check(what, on_boxes, ">=", 50)


def _coco_subset(source, folder, count):
    """`source` with only `count` training images."""
    (folder / "annotations").mkdir(parents=True)
    for split in ("train", "val"):
        (folder / split).symlink_to((source / split).resolve())
        document = json.loads((source / f"annotations/instances_{split}.json").read_bytes())
        if split == "train":
            document["images"] = np.random.default_rng(0).permutation(document["images"])[:count].tolist()
            kept = {image["id"] for image in document["images"]}
            document["annotations"] = [each for each in document["annotations"] if each["image_id"] in kept]
        (folder / f"annotations/instances_{split}.json").write_text(json.dumps(document))


@torch.no_grad()
def _pretrained_features(task, samples):
    backbone = transom.create_model(task.spec.architecture, pretrained=True, num_classes=0).eval()
    return torch.cat([backbone(task.predictor.prepare(sample.image())[None]) for sample in samples]).numpy()


def tags(targets, arguments):
    path, run = arguments.data / "coco-sample", arguments.runs / "coco-tags"
    if arguments.tag_images:
        source, path = path, arguments.runs / f"coco-{arguments.tag_images}"
        _coco_subset(source, path, arguments.tag_images)
    ours = transom.train(path, run, task="tag", epochs=arguments.tag_epochs)["map"]
    model, data = transom.load(run), load_for_training(path, "tags")
    train, val = data.splits["train"], data.splits["val"]
    labels, truth = (np.array([np.isin(range(len(data.classes)), s.tags) for s in split]) for split in (train, val))

    def mean_ap(scores):
        return 100 * average_precision_score(truth[:, truth.any(0)], scores[:, truth.any(0)])

    results = model.predict([sample.file for sample in val], threshold=0)
    scores = np.array([[tag["score"] for tag in sorted(each.tags, key=lambda tag: tag["index"])] for each in results])
    targets.check("coco-sample, mAP's distance from scikit-learn's", abs(ours - mean_ap(scores)), "<=", 0.01)
    features, unseen = (_pretrained_features(model.task, split) for split in (train, val))
    probes = {
        strength: mean_ap(
            OneVsRestClassifier(LogisticRegression(C=strength)).fit(features, labels).predict_proba(unseen)
        )
        for strength in (0.001, 0.01, 0.1, 1)
    }
    print("linear probes by C:", {strength: round(score, 2) for strength, score in probes.items()})
    targets.check(f"coco-sample, mAP from {len(train)} images", ours, ">=", max(probes.values()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (thresholds, calibration, label_mistakes, heat, tags)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--model", action="append", default=[], metavar="NAME=MODEL", help="score this model on a set")
    parser.add_argument("--heat-images", type=int, help="the default is all validation images")
    parser.add_argument("--tag-images", type=int, help="the default is all training images")
    parser.add_argument("--tag-epochs", type=int, help="the default is the recipe's")
    arguments = parser.parse_args()
    arguments.models = dict(pair.split("=", 1) for pair in arguments.model)
    with Targets() as targets, tempfile.TemporaryDirectory() as runs:
        arguments.runs = Path(runs)
        for name in arguments.only:
            parts[name](targets, arguments)
