#!/usr/bin/env bash
# Makes patches of the same kind as the shipped ones, but not the same bits. The same command resumes.
#   tools/make_patches.sh PHOTOS COCO_TRAIN OUT
# To ship one, copy OUT/NAME/patch.safetensors to src/transom/models/patches/NAME.safetensors.
set -euo pipefail
photos=$1 coco=$2 out=$3

graft() { transom graft swin_tiny_patch4_window7_224.ms_in1k --photos "$photos" --to "$1" --out "$out/$2" "${@:3}"; }

graft lgvit_tiny lgvit-maps --set steps=400 --set pooled_share=0
graft lgvit_tiny lgvit-pooled --start "$out/lgvit-maps" --set steps=200 --set seed=1 \
    --set lr=0.0008 --set matrix_lr=0.0005 --set inner_weights=0.15,0.15 --set logit_weight=0.5

graft win_tiny win-maps
graft win_tiny win-logits --start "$out/win-maps" --set steps=750 --set seed=1 \
    --set lr=0.0007 --set matrix_lr=0.0007 --set inner_weights=0.03,0.03 --set logit_weight=1.5 --set max_aspect=1.7
graft win_tiny win-averaged --start "$out/win-maps" --start "$out/win-logits" --set steps=0

with_dino=(
    --photos "$coco" --set steps=760 --set seed=2 --set rank=96 --set frozen_stages=2 --set dino_weight=4
    --set lr=0.0004 --set matrix_lr=0.0004 --set inner_weights=0.03,0.03 --set logit_weight=2 --set max_aspect=1.5
    --set max_size=448 --set colour=0.4 --set grey=0.05 --set blends=0.1 --set mosaics=0.1
)
graft lgvit_tiny lgvit_tiny --start "$out/lgvit-pooled" "${with_dino[@]}"
graft win_tiny win_tiny --start "$out/win-averaged" "${with_dino[@]}"
