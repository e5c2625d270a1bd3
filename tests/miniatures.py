"""Made-up miniatures of the public data sets, in their real layouts and with their quirks.

Each function writes below `root` and returns the source to give to the kit. Class i has the same colour and stripes
in every miniature, so a model can learn it and carry it from web to surveillance.
"""

import colorsys
import io
import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.io import savemat

CLASSES, PHOTOS, TRACKS = 8, 14, 8
SIZE, BOX = (96, 72), (10, 8, 86, 64)
ONE_BASED_BOX = (11, 9, 86, 64)


def picture(kind, seed):
    """A coloured, striped block under random blotches, which keep two pictures from being near-duplicates."""
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    blotches = Image.fromarray(random.integers(0, 256, (9, 12), dtype=np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    block = Image.new("RGB", SIZE, "grey")
    draw = ImageDraw.Draw(block)
    draw.rectangle(BOX, fill=tuple(int(255 * value) for value in colorsys.hsv_to_rgb(kind / (CLASSES + 1), 1, 1)))
    for x in range(BOX[0], BOX[2], 4 + 2 * kind):
        draw.line((x, 28, x, 44), fill="black")
    return Image.blend(block, blotches.convert("RGB"), 0.45)


def _photo(path, kind):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(kind, path.parts[-3:]).save(path)


def _text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def _mat(path, **variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, variables)


def _cells(rows):
    cells = np.empty((len(rows), len(rows[0])), dtype=object)
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            cells[row, column] = np.empty((0, 0)) if value is None else value
    return cells


COMPCARS_MAKES = ["Arden", "Bréva", "Corvo"]
# Model id: make id and name. One name is shared, one repeats its make, one has stray spaces, and ids have gaps.
COMPCARS_MODELS = {
    1: (1, "Alto"),
    2: (1, "Arden Basso"),
    4: (1, " Canto  GT "),
    5: (2, "Duo"),
    7: (2, "Duo"),
    10: (2, "Élan"),
    11: (3, "Faro"),
    300: (3, "Giro"),
    301: (3, "Web Only"),
}


def compcars_web(root):
    data = Path(root) / "data"
    slots = [[COMPCARS_MODELS[number][1] if number in COMPCARS_MODELS else None] for number in range(1, 303)]
    makes = [[make] for make in COMPCARS_MAKES]
    _mat(data / "misc/make_model_name.mat", make_names=_cells(makes), model_names=_cells(slots))
    for kind, (model, (make, _)) in enumerate(COMPCARS_MODELS.items()):
        for index in range(PHOTOS):
            year = "unknown" if model == 11 else ("2012", "2014", "5008")[index % 3]
            name = f"{make}/{model}/{year}/{model:07x}{index:07x}"
            _photo(data / f"image/{name}.jpg", kind)
            box = {0: (5, 5, 5, 40), 1: (-3, 5, 60, 40)}.get(index, ONE_BASED_BOX) if model == 1 else ONE_BASED_BOX
            ending = "\r\n" if index % 2 else "\n"
            _text(data / f"label/{name}.txt", ending.join(["-1", "1", " ".join(map(str, box)), ""]))
    _text(data / "train_test_split/classification/train.txt", "1/1/2012/00000010000000.jpg\n")
    _text(data / "train_test_split/classification/test.txt", "1/1/2014/00000010000001.jpg\n")
    return data


def compcars_surveillance(root):
    data = Path(root) / "sv_data"
    models = list(enumerate(COMPCARS_MODELS.items()))[:CLASSES][::-1]  # Folder numbers are not the web ids.
    table, lists = [], {"train": "", "test": ""}
    for folder, (kind, (model, (make, name))) in enumerate(models, start=1):
        web_id = np.array([[model]], dtype=np.min_scalar_type(model))
        table.append([COMPCARS_MAKES[make - 1], name.replace("Giro", "Giro sedan"), web_id])
        for index in range(PHOTOS + 4):
            _photo(data / f"image/{folder}/{folder:07x}{index:07x}.jpg", kind)
            lists["test" if index % 3 == 2 else "train"] += f"{folder}/{folder:07x}{index:07x}.jpg\r\n"
    _mat(data / "sv_make_model_name.mat", sv_make_model_name=_cells(table))
    for side, text in lists.items():
        _text(data / f"{side}_surveillance.txt", text)
    return data


# A BoxCars name, and what someone collecting web photos might call its folder.
BOXCARS_NAMES = {
    "arden alto combi mk1": "Arden Alto Combi",
    "arden alto combi mk2": "Arden Alto Combi",
    "arden b4 sedan mk1": "Arden B4 Sedan",
    "breva duo hatchback mk1": "Bréva Duo Hatchback Mk1",
    "breva duo hatchback mk2": "Bréva Duo Hatchback Mk2",
    "breva elan suv mk1": "breva_elan_suv",
    "corvo f150 van mk3": "Corvo F-150 Van",
    "corvo g4 sedan mk1": "Corvo G5 Sedan",
}
BOX3D = ((86, 16), (62, 22), (10, 14), (36, 8), (86, 56), (62, 64), (10, 52), (36, 44))
BOXCARS_LEVELS = {
    "hard": lambda name: name,
    "medium": lambda name: name.rsplit(" ", 1)[0],
    "body": lambda name: name.split()[2],
    "make": lambda name: name.split()[0],
}


def _boxcars_vehicles(images, offset):
    """Each vehicle's number, name, camera and photos."""
    for number in range(CLASSES * TRACKS):
        kind, camera = number % CLASSES, f"gate{number // CLASSES % 3}"
        photos = []
        for index in range(3):
            path = f"{camera}/{number}/{number:06d}_{index:03d}.png"
            _photo(images / path, kind)
            left, top = (200 + 40 * index, 310) if offset else (0, 0)
            photo = {"path": path, "2DBB": [10, 8, 76, 56], "3DBB": [[x + left, y + top] for x, y in BOX3D]}
            photos.append(photo | ({"3DBB_offset": [left, top], "instance_id": index} if offset else {}))
        yield number, list(BOXCARS_NAMES)[kind], camera, photos


def _boxcars_split(level, names_key, sides):
    names = [BOXCARS_LEVELS[level](name) for name in BOXCARS_NAMES]
    indices = {name: index for index, name in enumerate(sorted(set(names), reverse=True))}
    split = {side: [] for side in sides}
    for number in range(CLASSES * TRACKS):
        split[sides[number // CLASSES]].append([number, indices[names[number % CLASSES]]])
    return {names_key: indices, **split}


def boxcars21k(root):
    data = Path(root) / "BoxCars21k"
    vehicles = _boxcars_vehicles(data, offset=False)
    samples = {str(number): {"annot": name, "vehicleSamples": photos} for number, name, _, photos in vehicles}
    sides = ["train"] * 5 + ["test"] * 3
    splits = {level: _boxcars_split(level, "typesMapping", sides) for level in ("medium", "hard")}
    _text(data / "BoxCars.json", json.dumps({"samples": samples, "classification": splits}))
    return data


def boxcars116k(root):
    data = Path(root) / "BoxCars116k"
    samples = [
        {"id": number, "annotation": name, "camera": camera, "to_camera": camera == "gate0", "instances": photos}
        for number, name, camera, photos in _boxcars_vehicles(data / "images", offset=True)
    ]
    for photo in list(data.glob("images/*/*/*.png")):
        Image.new("L", SIZE).save(photo.with_stem(f"{photo.stem}_mask"))
    sides = ["train"] * 5 + ["validation"] + ["test"] * 2
    splits = {level: _boxcars_split(level, "types_mapping", sides) for level in BOXCARS_LEVELS}
    _text(data / "json_data/dataset.json", json.dumps({"samples": samples}))
    _text(data / "json_data/classification_splits.json", json.dumps(splits))
    _text(data / "dataset.pkl", "not to be opened")
    return data


def boxcars_web(root):
    """Class folders: one serves two BoxCars classes, and the G5 is no partner for the G4."""
    data = Path(root) / "web"
    for name, kind in {name: kind for kind, name in enumerate(BOXCARS_NAMES.values())}.items():
        for index in range(PHOTOS):
            _photo(data / name / f"{index}.jpg", kind)
    return data


# Like the real list, this one is not in alphabetical order and has a slash.
STANFORD_NAMES = [
    "Arden Basso Sedan 2012",
    "Arden Alto Coupe 2007",
    "BRV Duo SUV 2012",
    "Breva C/V Cargo Van 2012",
    "Corvo Giro Sedan 2012",
    "Corvo Faro Sedan 2009",
    "dart Uno Hatchback 2012",
    "Ember X Coupe 2010",
]
STANFORD_FIELDS = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class")


def _stanford_photos(side):
    """File name and class of each photo. Train and test reuse the same names."""
    return [(f"{index + 1:05d}.jpg", index % CLASSES) for index in range(CLASSES * (12 if side == "train" else 6))]


def _records(fields, rows):
    rows = [tuple(value if isinstance(value, str) else np.uint8(value) for value in row) for row in rows]
    return np.array([rows], dtype=[(field, object) for field in fields])


def stanford_devkit(root):
    data = Path(root) / "stanford_cars"
    _mat(data / "devkit/cars_meta.mat", class_names=_cells([STANFORD_NAMES]))
    for side, file in ("train", "devkit/cars_train_annos.mat"), ("test", "cars_test_annos_withlabels.mat"):
        for name, kind in _stanford_photos(side):
            _photo(data / f"cars_{side}" / name, kind)
        rows = [(*ONE_BASED_BOX, kind + 1, name) for name, kind in _stanford_photos(side)]
        _mat(data / file, annotations=_records((*STANFORD_FIELDS, "fname"), rows))
    unlabelled = [(*ONE_BASED_BOX, name) for name, _ in _stanford_photos("test")]
    _mat(data / "devkit/cars_test_annos.mat", annotations=_records((*STANFORD_FIELDS[:4], "fname"), unlabelled))
    return data


def stanford_car_ims(root):
    data, rows = Path(root) / "cars196", []
    for side in ("train", "test"):
        for _, kind in _stanford_photos(side):
            name = f"car_ims/{len(rows) + 1:06d}.jpg"
            _photo(data / name, kind)
            rows.append((name, *ONE_BASED_BOX, kind + 1, side == "test"))
    annotations = _records(("relative_im_path", *STANFORD_FIELDS, "test"), rows)
    _mat(data / "cars_annos.mat", annotations=annotations, class_names=_cells([STANFORD_NAMES]))
    return data


def stanford_by_class(root):
    data = Path(root) / "cars_by_class"
    for side in ("train", "test"):
        for name, kind in _stanford_photos(side):
            _photo(data / "car_data/car_data" / side / STANFORD_NAMES[kind].replace("/", "-") / name, kind)
        rows = [(name, *ONE_BASED_BOX, kind + 1) for name, kind in _stanford_photos(side)]
        _text(data / f"anno_{side}.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    return data


def stanford_hub(root, names=STANFORD_NAMES):
    """A local clone of a hub data set, with a corrupted copy of the test photos as a further split."""
    import datasets

    data = Path(root) / "hub_cars"
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    for side in ("train", "test", "gaussian_noise"):
        columns = {"image": [], "label": []}
        for name, kind in _stanford_photos(side):
            picture(kind, (side, name)).save(encoded := io.BytesIO(), "JPEG")
            columns["image"].append({"bytes": encoded.getvalue(), "path": name})
            columns["label"].append(kind)
        (data / "data").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_dict(columns, features).to_parquet(data / f"data/{side}-00000-of-00001.parquet")
    return f"hf:{data}"


def stanford_ssb(root):
    """The miniatures' SSB file: four known classes, two easy unknowns, one medium and one hard."""
    file = Path(root) / "ssb/scars_ssb_splits.json"
    unknown = {"Hard": [1], "Medium": [5], "Easy": [6, 7]}
    _text(file, json.dumps({"known_classes": [3, 0, 2, 4], "unknown_classes": unknown}))
    return file
