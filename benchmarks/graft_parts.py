"""Whether the grafted models use their new parts, on PHOTOS that no graft was fitted on."""

import argparse
import copy
from collections import defaultdict
from pathlib import Path
from statistics import mean

import timm
import torch

import transom
from benchmarks.attention import attention_shares
from transom.data.photos import readable_photos
from transom.engine.devices import training_precision
from transom.engine.graft.views import centre_crops
from transom.fast import autocast
from transom.models.attention_probe import recorded_qkv
from transom.models.graft.agreement import agreement, logits_of
from transom.models.spec import Preprocessing
from transom.models.swin_weights import public_swin

CPU = torch.device("cpu")


def zeroed(*endings):
    def change(model):
        for name, parameter in model.named_parameters():
            if name.rpartition(".")[0].endswith(endings):
                parameter.data.zero_()

    return change


CHANGES = {
    "win_tiny": {"without DConv": zeroed(*(f"{i}.conv" for i in range(6))), "without LePE": zeroed("pos.conv")},
    "lgvit_tiny": {
        "without halos": lambda model: model.set_geometry(halos=[0] * 4),
        "without pooled keys": lambda model: model.set_geometry(pools=[[]] * 4),
        "without DCPE": zeroed("pos.net.9"),
        "geometry coco": lambda model: model.set_geometry("coco"),
        "geometry ade20k": lambda model: model.set_geometry("ade20k"),
    },
}


@torch.no_grad()
def print_shares(model, batches):
    shares = defaultdict(list)
    with recorded_qkv(model) as recorded:
        for batch in batches:
            model(batch)
            for layer, qkv in recorded.items():
                kind = "halo" if layer.kind == "local" else "pooled"
                shares[kind, layer.stage + 1].append(attention_shares(layer, qkv)[kind])
    for (kind, stage), values in sorted(shares.items()):
        print(f"stage {stage}, attention on {kind} keys: {mean(values):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=120, help="how many of the photos to use")
    parser.add_argument("--at-448", type=int, default=24, help="how many of the photos to use at 448 pixels")
    parser.add_argument("--models", nargs="+", choices=CHANGES, default=CHANGES)
    arguments = parser.parse_args()
    unseen = readable_photos(arguments.photos)[: arguments.count]
    for size, files in ((224, unseen), (448, unseen[: arguments.at_448])):
        batches = list(centre_crops(files, Preprocessing(size=size)))
        teacher = logits_of(timm.create_model(public_swin("tiny"), pretrained=True, img_size=size), batches)
        for name in arguments.models:
            whole = transom.create_model(name, pretrained=True).eval()
            for title, change in {"whole": lambda _: None, **CHANGES[name]}.items():
                if size == 224 or not title.startswith("without"):
                    change(model := copy.deepcopy(whole))
                    with autocast(CPU, training_precision(CPU)):
                        scores = agreement(logits_of(model, batches), teacher)
                    print(f"{size}, {name}, {title}: {scores['agreement']:.1f}%, KL {scores['kl']:.3f}", flush=True)
    batches = centre_crops(unseen[:32], Preprocessing(size=224))
    print_shares(transom.create_model("lgvit_tiny", pretrained=True).eval(), batches)
