"""Layouts as tools export them and as public sets lie, each with its right reading."""

from typing import Any, NamedTuple

from tests.data.drawing import (
    FLAT,
    NAMES,
    SPLIT,
    WITH_TEST,
    Drawing,
    box_rows,
    coco,
    cvat,
    json_lines,
    label_studio,
    labelme,
    pose,
    voc,
    yolo,
)


class Layout(NamedTuple):
    task: str
    draw: Any
    counts: dict = SPLIT
    names: list = NAMES  # of the two classes; for masks, the class of each of the three values
    splits: tuple | None = None  # those that have labels
    spellings: dict | None = None
    refusal: str | None = None  # what it says with no flags
    flags: dict | None = None  # what then settles it

    def drawn(self, root):
        return self.draw(Drawing(root, self.counts, **self.spellings or {}))


BINARY, IDS, VALID = (0, 255, 255), ["0", "1"], {"val": "valid"}
KAGGLE, LABELLED = {"train": 10, "test": 4}, ("train", "val")
YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
BOX_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"
SYNSETS = ["n01440764", "n01443537"]


def pairs(images, masks, counts=SPLIT, values=(0, 1, 2), **more):
    return Layout("segment", lambda d: d.images(images).masks(masks, values), counts, **more)


def ultralytics(d, rows=yolo):
    return d.images("images/{split}/{name}.jpg").sidecars("labels/{split}/{name}.txt", rows)


def in_synset_folders(d, template):
    for each in d.of(["train"]):
        single = Drawing(d.root, {})
        single.pictures, single.by_content = [each], d.by_content
        single.images(template.replace("SYNSET", SYNSETS[each.number % 2]))
    return d


MASKS = {
    "mmsegmentation": pairs("img_dir/{split}/{name}.jpg", "ann_dir/{split}/{name}.png"),
    "image and label in a split": pairs("train/image/{n}.png", "train/label/{n}.png", FLAT, BINARY),
    "split before the folder's name": pairs("{split}_images/{name}.jpg", "{split}_masks/{name}.png", values=BINARY),
    "SegNet's CamVid": pairs("{split}/{name}.png", "{split}annot/{name}.png", WITH_TEST),
    "three greys": pairs("images/{split}/{name}.jpg", "masks/{split}/{name}.png", values=(0, 128, 255)),
    "JPEG masks": Layout(
        "segment", lambda d: d.images("images/{name}.jpg").masks("masks/{name}.jpg", BINARY, quality=90), FLAT
    ),
    "masks beside images": pairs("Image_{n}L.jpg", "Image_{n}L_1stHO.png", FLAT, BINARY),
    "only the suffix differs": pairs("{name}.jpg", "{name}.png", FLAT),
    "any folder names": pairs("Bilder/{name}.png", "Wahrheit/{name}.png", FLAT, BINARY),
    "prefixes": pairs("{split}/img{n}.png", "{split}/mask{n}.png"),
    "a folder a case": pairs("case_{n}/image.png", "case_{n}/mask.png", FLAT, BINARY),
    "patients": pairs("TCGA_{split}x{label}7/{name}.tif", "TCGA_{split}x{label}7/{name}_mask.tif", FLAT, BINARY),
    "videos": pairs("JPEGImages/480p/{label}/{n}.jpg", "Annotations/480p/{label}/{n}.png", FLAT),
    "DeepGlobe": pairs("{split}/{n}_sat.jpg", "{split}/{n}_mask.png", values=((0, 0, 0), (0, 255, 0), (255, 0, 9))),
    "KITTI road": pairs("training/image_2/um_{n:06}.png", "training/gt_image_2/um_road_{n:06}.png", FLAT, BINARY),
    "ISIC 2018": pairs(
        "ISIC2018_Task1-2_{Split}_Input/ISIC_{n:07}.jpg",
        "ISIC2018_Task1_{Split}_GroundTruth/ISIC_{n:07}_segmentation.png",
        values=BINARY,
        spellings={"train": "training", "val": "validation"},
    ),
    "Roboflow masks": Layout(
        "segment",
        lambda d: (
            d.images("{split}/{name}_jpg.rf.0a.jpg")
            .masks("{split}/{name}_jpg.rf.0a_mask.png")
            .indexes("{split}/_classes.csv", lambda _: "Pixel Value, Class\n0, background\n1, cat\n2, dog")
        ),
        spellings=VALID,
    ),
    "Kaggle's CamVid": Layout(
        "segment",
        lambda d: (
            d.images("{split}/{name}.png")
            .masks("{split}_labels/{name}_L.png", ((9, 0, 0), (0, 0, 64), (0, 64, 0)))
            .file("class_dict.csv", "name,r,g,b\nRoad,0,64,0\nSky,9,0,0\nCar,0,0,64")
        ),
        names=[1, 2, 0],
    ),
    "Cityscapes": Layout(
        "segment",
        lambda d: (
            d.images("leftImg8bit/{split}/ulm/ulm_{n:06}_19_leftImg8bit.png")
            .masks("gtFine/{split}/ulm/ulm_{n:06}_19_gtFine_color.png", ((128, 64, 128), (0, 0, 0), (0, 0, 142)))
            .masks("gtFine/{split}/ulm/ulm_{n:06}_19_gtFine_instanceIds.png", (7, 4, 26))
            .masks("gtFine/{split}/ulm/ulm_{n:06}_19_gtFine_labelIds.png", (7, 4, 26))
            .sidecars("gtFine/{split}/ulm/ulm_{n:06}_19_gtFine_polygons.json", lambda _: {"objects": []})
        ),
        WITH_TEST,
        [0, 255, 13],
        LABELLED,
    ),
    "Pascal VOC with every kind of label": Layout(
        "segment",
        lambda d: (
            d.images("JPEGImages/{name}.jpg")
            .masks("SegmentationClass/{name}.png")
            .masks("SegmentationObject/{name}.png", decoy=True)
            .sidecars("Annotations/{name}.xml", voc)
            .table("ImageSets/Segmentation/{split}.txt", "", "{name}")
            .table("ImageSets/Main/cat_train.txt", "", "{name},-1", delimiter=" ")
        ),
    ),
    "ADE20K": Layout(
        "segment",
        lambda d: (
            d.images("images/{split}/ADE_{n}.jpg")
            .masks("annotations/{split}/ADE_{n}.png")
            .table("sceneCategories.txt", "", "ADE_{n},{label}", delimiter=" ")
            .file("objectInfo150.txt", "Idx Ratio Train Val Name\n1 0 0 0 wall\n2 0 0 0 sky")
        ),
        names=[255, 0, 1],
    ),
    "Penn-Fudan": Layout(
        "instances", lambda d: d.images("PNGImages/{name}.png").masks("PedMasks/{name}_mask.png"), FLAT, ["object"] * 2
    ),
    "DRIVE": Layout(
        "segment",
        lambda d: (
            d.images("{split}/images/{n}_{split}.tif")
            .masks("{split}/1st_manual/{n}_manual1.gif", BINARY, optimize=False)
            .masks("{split}/mask/{n}_{split}_mask.gif", BINARY, decoy=True, optimize=False)
        ),
        KAGGLE,
        spellings={"train": "training"},
        refusal="--labels '{test,training}/1st_manual'.*--labels '{test,training}/mask'",
        flags={"labels": "{test,training}/1st_manual"},
    ),
    "CHASE": Layout(
        "segment",
        lambda d: (
            d.images("Image_{n}L.jpg")
            .masks("Image_{n}L_1stHO.png", BINARY)
            .masks("Image_{n}L_2ndHO.png", BINARY, decoy=True)
        ),
        FLAT,
        refusal=r"--labels 'Image_\*L_1stHO.png'.*2ndHO",
        flags={"labels": "Image_*L_1stHO.png"},
    ),
    "Carvana": Layout(
        "segment",
        lambda d: (
            d.images("{split}/0cdf_{n}.jpg")
            .masks("train_masks/0cdf_{n}_mask.gif", BINARY, ["train"])
            .table("train_masks.csv", "img,rle_mask", "0cdf_{n}.jpg,{n} 40 90 3", ["train"])
        ),
        KAGGLE,
        splits=("train",),
        refusal="--labels train_masks for mask folders; or --labels train_masks.csv for run lengths",
        flags={"labels": "train_masks"},
    ),
    "Kvasir-SEG": Layout(
        "segment",
        lambda d: (
            d.images("images/cju{name}x.jpg")
            .masks("masks/cju{name}x.jpg", BINARY, quality=95)
            .indexes("bboxes.json", lambda found: {f"cju{p.name}x": {"bbox": p.boxes} for p in found})
        ),
        FLAT,
        refusal="bboxes.json: names the images.*--labels masks",
        flags={"labels": "masks"},
    ),
    "Oxford Pets": Layout(
        "segment",
        lambda d: (
            d.images("images/{label}_{n}.jpg")
            .masks("annotations/trimaps/{label}_{n}.png", (2, 1, 3))
            .sidecars("annotations/xmls/{label}_{n}.xml", voc, ["train"])
            .table("annotations/{split}.txt", "", "{label}_{n},{label},2,1", delimiter=" ")
        ),
        KAGGLE,
        [2, 1, 3],
        spellings={"train": "trainval"},
        refusal="--labels annotations/trimaps.*--labels annotations/xmls",
        flags={"labels": "annotations/trimaps"},
    ),
    "two dates and their change": Layout(
        "segment",
        lambda d: (
            d.images("{split}/A/{name}.png").images("{split}/B/{name}.png").masks("{split}/label/{name}.png", BINARY)
        ),
        refusal="could be the mask of .*A.* or of .*B.*--images",
        flags={"images": "*/A"},
    ),
    "classes that each hold images and masks": Layout(
        "segment",
        lambda d: d.images("{label}/images/{name}.png").masks("{label}/masks/{name}.png", BINARY),
        FLAT,
        refusal="--task segment.*--task classify",
        flags={"task": "segment"},
    ),
}

CLASSES = {
    "class folders": Layout("classify", lambda d: d.images("{split}/{label}/{n}.jpg"), WITH_TEST),
    "splits with a prefix, nested": Layout(
        "classify", lambda d: d.images("seg_{split}/seg_{split}/{label}/{name}.jpg")
    ),
    "splits inside classes": Layout("classify", lambda d: d.images("{label}/{split}/{name}.jpg")),
    "masks inside classes": Layout(
        "classify", lambda d: d.images("{label}/{name}.png").masks("{label}/{name}_mask.png", BINARY), FLAT
    ),
    "classes under images": Layout(
        "classify", lambda d: d.images("images/{label}/{name}.jpg").file("meta/classes.txt", "cat\ndog"), FLAT
    ),
    "test images in a dummy class": Layout(
        "classify",
        lambda d: d.images("{split}/{label}/{n}.jpg", LABELLED).images("test/unknown/{n}.jpg", ["test"]),
        WITH_TEST,
        splits=LABELLED,
    ),
    "Food-101": Layout(
        "classify",
        lambda d: (
            d.images("images/{label}/10{n}.jpg")
            .table("meta/{split}.txt", "", "{label}/10{n}")
            .indexes("meta/{split}.json", lambda found: {"all": [f"{p.label}/10{p.number}" for p in found]})
        ),
        KAGGLE,
    ),
    "CUB": Layout(
        "classify",
        lambda d: (
            d.images("images/{label}/{name}.jpg")
            .table("images.txt", "", "{n},{label}/{name}.jpg", delimiter=" ")
            .table("train_test_split.txt", "", lambda p: [[p.number, int(p.split == "train")]], delimiter=" ")
            .table("bounding_boxes.txt", "", "{n},1.0,2.0,30.0,9.0", delimiter=" ")
        ),
        KAGGLE,
    ),
    "an unknown label column": Layout(
        "classify",
        lambda d: d.images("images_part_1/{name}.jpg", ["train"]).table(
            "metadata.csv", "image_id,dx", "{name},{label}"
        ),
        FLAT,
    ),
    "HAM10000": Layout(
        "classify",
        lambda d: d.images("images/{name}.jpg").table(
            "metadata.csv", "lesion_id,image_id,dx,age", "L{n},{name},{label},4{n}"
        ),
        FLAT,
        refusal="could be the label: lesion_id, dx, age.*--column",
        flags={"column": "dx"},
    ),
    "Kaggle's train_images": Layout(
        "classify",
        lambda d: (
            d.images("{split}_images/{name}.png")
            .table("test.csv", "id_code", "{name}", ["test"])
            .table("train.csv", "id_code,diagnosis", lambda p: [[p.name, p.number % 2]], ["train"])
            .table("sample_submission.csv", "id_code,diagnosis", "{name},0", ["test"])
        ),
        KAGGLE,
        IDS,
        ("train",),
    ),
    "a test table with other columns": Layout(
        "classify",
        lambda d: (
            d.images("{split}/{name}.jpg")
            .table("test.csv", "image_name,sex", "{name},f", ["test"])
            .table("train.csv", "image_name,sex,target", "{name},m,{label}", ["train"])
        ),
        KAGGLE,
        splits=("train",),
    ),
    "class folders, and a table of the test images": Layout(
        "classify",
        lambda d: (
            d.images("train/{label}/{name}.jpg", ["train"])
            .images("test/{name}.jpg", ["test"])
            .table("answers.csv", "file,label", "{name}.jpg,{label}", ["test"])
        ),
        KAGGLE,
    ),
    "patients with classes inside": Layout(
        "classify",
        lambda d: d.images("1025/{label}/{name}.jpg", ["train"]).images("1026/{label}/{name}.jpg", ["val"]),
        refusal="one level down",
    ),
    "Kaggle's numbered images": Layout(
        "classify",
        lambda d: d.images("{split}/{n:04}.jpg").table("labels.csv", ",id,breed", "9{n},{n},{label}", ["train"]),
        KAGGLE,
        splits=("train",),
    ),
    "labels in two spellings": Layout(
        "classify",
        lambda d: d.images("images/{name}.jpg").table(
            "labels.csv", "image,label", lambda p: [[f"{p.name}.jpg", p.label.upper() if p.number == 2 else p.label]]
        ),
        FLAT,
    ),
    "Roboflow's one-hot CSV": Layout(
        "classify",
        lambda d: d.images("{split}/{name}.jpg").table(
            "{split}/_classes.csv",
            "filename, cat, dog",
            lambda p: [[f"{p.name}.jpg", f" {1 - p.number % 2}", f" {p.number % 2}"]],
        ),
        spellings=VALID,
    ),
    "Hugging Face's metadata.jsonl": Layout(
        "classify",
        lambda d: d.images("{split}/{name}.jpg").indexes(
            "{split}/metadata.jsonl", json_lines(lambda p: {"label": p.label})
        ),
        spellings={"val": "validation"},
    ),
    "Hugging Face's metadata.csv": Layout(
        "classify",
        lambda d: d.images("data/{split}/{name}.jpg").table(
            "data/{split}/metadata.csv", "file_name,animal", "{name}.jpg,{label}"
        ),
    ),
    "Caffe's lists": Layout(
        "classify",
        lambda d: d.images("{label}/{name}.jpg").table(
            "{split}.txt", "", lambda p: [[f"{p.label}/{p.name}.jpg", p.number % 2]], delimiter=" "
        ),
    ),
    "another column beside classes": Layout(
        "classify",
        lambda d: d.images("{label}/{name}.jpg").table(
            "shots.csv", "file,camera", lambda p: [[f"{p.name}.jpg", "AB"[p.number // 5]]]
        ),
        FLAT,
        refusal="--column camera, or --labels '{cat,dog}'",
        flags={"labels": "{cat,dog}"},
    ),
    "captions beside classes": Layout(
        "classify",
        lambda d: d.images("{label}/{name}.jpg").sidecars("{label}/{name}.txt", lambda p: "a photo"),
        FLAT,
        refusal=r"named after an image.*--labels '\*/'",
        flags={"labels": "*/"},
    ),
    "domains of classes": Layout(
        "classify",
        lambda d: d.images("photo/{label}/{name}.jpg", ["train"]).masks("sketch/{label}/s{n}9.png", BINARY),
        FLAT,
        refusal="one level down",
        flags={"labels": "photo"},
    ),
    "ImageNet from Kaggle": Layout(
        "classify",
        lambda d: (
            in_synset_folders(d, "ILSVRC/Data/CLS-LOC/train/SYNSET/SYNSET_{n}.JPEG")
            .images("ILSVRC/Data/CLS-LOC/{split}/ILSVRC2012_{split}_{n:08}.JPEG", ["val", "test"])
            .sidecars("ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_{n:08}.xml", voc, ["val"])
            .table(
                "LOC_val_solution.csv",
                "ImageId,PredictionString",
                lambda p: [[f"ILSVRC2012_val_{p.number:08}", f"{SYNSETS[p.number % 2]} 1 2 9 9"]],
                ["val"],
            )
        ),
        WITH_TEST,
        SYNSETS,
        LABELLED,
    ),
    "Tiny ImageNet": Layout(
        "classify",
        lambda d: (
            in_synset_folders(d, "train/SYNSET/images/SYNSET_{n}.JPEG")
            .images("{split}/images/{split}_{n}.JPEG", ["val", "test"])
            .table(
                "val/val_annotations.txt",
                "",
                lambda p: [[f"val_{p.number}.JPEG", SYNSETS[p.number % 2], *p.boxes[0][1:]]],
                ["val"],
                "\t",
            )
        ),
        WITH_TEST,
        SYNSETS,
        LABELLED,
    ),
    "labelme flags": Layout(
        "classify",
        lambda d: d.images("{name}.jpg").sidecars(
            "{name}.json", lambda p: labelme(p) | {"shapes": [], "flags": {n: n == p.label for n in NAMES}}
        ),
        FLAT,
    ),
    "CVAT tags": Layout(
        "classify",
        lambda d: d.images("images/{name}.jpg").indexes(
            "annotations.xml", lambda found: cvat(found, lambda p: f'<tag label="{p.label}"/>')
        ),
        FLAT,
    ),
    "Label Studio choices": Layout(
        "classify",
        lambda d: d.images("{name}.jpg").indexes(
            "export.json",
            lambda found: label_studio(found, lambda p: [{"type": "choices", "value": {"choices": [p.label]}}]),
        ),
        FLAT,
    ),
}


def tagged(header, cells, **more):
    return Layout(
        "tag",
        lambda d: d.images("train-jpg/{name}.jpg").table(
            "train.csv", header, lambda p: [[p.name, *row] for row in cells(p)]
        ),
        FLAT,
        **more,
    )


TAGS = {
    "tags with spaces": tagged("image,labels", lambda p: [[" ".join(p.tags)]]),
    "tags with semicolons": tagged("image_name,kinds", lambda p: [["; ".join(p.tags)]]),
    "tags as Python lists": tagged("id,tags", lambda p: [[str(p.tags)]]),
    "tags as one-hot columns": tagged("id,cat,dog", lambda p: [[float(name in p.tags) for name in NAMES]]),
    "a row a tag": tagged(
        "image,label", lambda p: [[tag] for tag in p.tags], refusal="line 3.*both.*--task tag", flags={"task": "tag"}
    ),
    "tags in JSON lines": Layout(
        "tag",
        lambda d: d.images("{name}.jpg").indexes("metadata.jsonl", json_lines(lambda p: {"labels": p.tags})),
        FLAT,
    ),
}


def sized(each):
    return [[x0, y0, x1 - x0, y1 - y0] for _, x0, y0, x1, y1 in each.boxes]


OBJECTS = {
    "COCO": Layout(
        "detect", lambda d: d.images("{split}2017/{name}.jpg").indexes("annotations/instances_{split}2017.json", coco)
    ),
    "Roboflow's COCO": Layout(
        "detect",
        lambda d: d.images("{split}/{name}.jpg").indexes("{split}/_annotations.coco.json", coco),
        WITH_TEST,
        spellings=VALID,
    ),
    "Roboflow's box CSV": Layout(
        "detect",
        lambda d: d.images("{split}/{name}.jpg").table("{split}/_annotations.csv", BOX_HEADER, box_rows),
        spellings=VALID,
    ),
    "a box CSV with one class an image": Layout(
        "detect",
        lambda d: d.images("{split}/{name}.jpg").table(
            "{split}/_annotations.csv", BOX_HEADER, lambda p: [[*row[:3], "cat", *row[4:]] for row in box_rows(p)]
        ),
        names=["cat", "cat"],
    ),
    "global wheat": Layout(
        "detect",
        lambda d: d.images("{split}/{name}.jpg").table(
            "train.csv",
            "image_id,width,height,bbox,source",
            lambda p: [[p.name, 50, 40, box, p.label] for box in sized(p)],
            ["train"],
        ),
        KAGGLE,
        ["object"] * 2,
        ("train",),
    ),
    "boxes under unknown names": Layout(
        "detect",
        lambda d: d.images("{name}.jpg").table("boxes.csv", "filename,width,height,class,l,t,r,b", box_rows),
        FLAT,
        refusal="l, t, r, b look like boxes",
    ),
    "Hugging Face's objects": Layout(
        "detect",
        lambda d: d.images("{split}/{name}.jpg").indexes(
            "{split}/metadata.jsonl", json_lines(lambda p: {"objects": {"bbox": sized(p), "categories": [0, 1]}})
        ),
        names=IDS,
    ),
    "Ultralytics": Layout("detect", lambda d: ultralytics(d).file("data.yaml", YAML)),
    "Ultralytics with a path": Layout("detect", lambda d: ultralytics(d).file("cfg/pets.yaml", f"path: ..\n{YAML}")),
    "YOLO with nc alone": Layout(
        "detect", lambda d: ultralytics(d).file("data.yaml", YAML.replace("names: [cat, dog]", "nc: 2")), names=IDS
    ),
    "YOLO pose": Layout("detect", lambda d: ultralytics(d, pose()).file("data.yaml", f"{YAML}kpt_shape: [4, 2]")),
    "YOLO pose with visibility": Layout(
        "detect", lambda d: ultralytics(d, pose(2)).file("data.yaml", f"{YAML}kpt_shape: [4, 3]")
    ),
    "YOLO pose that does not say so": Layout(
        "detect", lambda d: ultralytics(d, pose()), refusal="keypoints.*kpt_shape"
    ),
    "YOLO without names": Layout(
        "detect", lambda d: d.images("{split}/images/{n}.jpg").sidecars("{split}/labels/{n}.txt", yolo), names=IDS
    ),
    "labelImg in two folders": Layout(
        "detect",
        lambda d: (
            d.images("images/{name}.jpg").sidecars("labels/{name}.txt", yolo).file("labels/classes.txt", "cat\ndog\n")
        ),
        FLAT,
    ),
    "labelImg in one folder": Layout(
        "detect", lambda d: d.images("{name}.jpg").sidecars("{name}.txt", yolo).file("classes.txt", "cat\ndog\n"), FLAT
    ),
    "Darknet": Layout(
        "detect",
        lambda d: (
            d.images("obj/{name}.jpg")
            .sidecars("obj/{name}.txt", yolo)
            .file("obj.names", "cat\ndog")
            .file("obj.data", "classes = 2")
            .table("{split}.txt", "", "data/obj/{name}.jpg")
        ),
        spellings=VALID,
    ),
    "Pascal VOC one folder down": Layout(
        "detect",
        lambda d: (
            d.images("data/JPEGImages/{name}.jpg")
            .sidecars("data/Annotations/{name}.xml", voc)
            .table("data/ImageSets/Main/{split}.txt", "", "{name}")
            .file("scripts/notes.txt", "hello")
        ),
        WITH_TEST,
    ),
    "labelme": Layout("instances", lambda d: d.images("{name}.jpg").sidecars("{name}.json", labelme), FLAT),
    "labelme in batches": Layout(
        "instances", lambda d: d.images("{label}s/{name}.jpg").sidecars("{label}s/{name}.json", labelme), FLAT
    ),
    "CVAT": Layout("detect", lambda d: d.images("images/{name}.jpg").indexes("annotations.xml", cvat), FLAT),
    "Label Studio": Layout(
        "detect", lambda d: d.images("images/{name}.jpg").indexes("project-1.json", label_studio), FLAT
    ),
    "the same labels in two formats": Layout(
        "detect", lambda d: ultralytics(d).file("data.yaml", YAML).indexes("{split}.json", coco)
    ),
    "two versions of the labels": Layout(
        "detect",
        lambda d: (
            d.images("images/{name}.jpg").indexes("new.json", coco).indexes("old.json", lambda found: coco(found[:5]))
        ),
        FLAT,
        refusal="--labels new.json.*--labels old.json",
        flags={"labels": "new.json"},
    ),
    "KITTI": Layout(
        "detect",
        lambda d: d.images("{split}/image_2/{n:06}.png").sidecars(
            "training/label_2/{n:06}.txt", lambda p: "Car 0.0 0 -1.5 5 7 12 20 1 1 3 2 1 40 -1.5", ["train"]
        ),
        KAGGLE,
        spellings={"train": "training", "test": "testing"},
        refusal="000000.txt: holds KITTI",
    ),
    "VisDrone": Layout(
        "detect",
        lambda d: d.images("VisDrone2019-DET-{split}/images/{name}.jpg").sidecars(
            "VisDrone2019-DET-{split}/annotations/{name}.txt", lambda p: "6,8,12,9,1,4,0,0"
        ),
        refusal="p00.txt: holds VisDrone",
    ),
}

LAYOUTS = MASKS | CLASSES | TAGS | OBJECTS
