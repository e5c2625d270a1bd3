"""CompCars (Yang et al. 2015): its web part and its surveillance part, which join by `model_id`."""

from collections import Counter
from pathlib import Path

from pandas import DataFrame

from lib.data.sources.layout import Box, Layout, cell_texts, check_level, jpegs, one_based_box, read_mat, subfolders

WEB = Layout(
    "the web part of CompCars",
    "data/image/<make id>/<model id>/<year>/<name>.jpg\n"
    "data/label/<make id>/<model id>/<year>/<name>.txt   (only for the level 'cropped')\n"
    "data/misc/make_model_name.mat",
    markers=("misc/make_model_name.mat", f"image/[0-9]*/[0-9]*/[0-9][0-9][0-9][0-9]/{'[0-9a-f]' * 14}.jpg"),
    wrappers=("data", "data/data"),
    insides=("image",),
)
SURVEILLANCE = Layout(
    "the surveillance part of CompCars",
    "sv_data/image/<class id>/<name>.jpg\n"
    "sv_data/sv_make_model_name.mat\n"
    "sv_data/train_surveillance.txt\n"
    "sv_data/test_surveillance.txt",
    markers=("sv_make_model_name.mat", "train_surveillance.txt", "test_surveillance.txt"),
    wrappers=("sv_data", "sv_data/sv_data"),
    insides=("image",),
)


def read_compcars(folder: Path, level: str | None) -> DataFrame | None:
    """The photos of whichever part `folder` holds, or None."""
    web, surveillance = WEB.find_root(folder), SURVEILLANCE.find_root(folder)
    if web and surveillance:
        raise ValueError(
            f"{folder} holds both parts of CompCars. Name one: {web} (web) or {surveillance} (surveillance)."
        )
    if web:
        check_level(WEB.name, level, "cropped")
        return _read_web(web, cropped=level == "cropped")
    if surveillance:
        check_level(SURVEILLANCE.name, level)
        return _read_surveillance(surveillance)
    return None


def _read_web(root: Path, cropped: bool) -> DataFrame:
    """Every model, with no `split`: the published lists cover 431 models and are not the split of Wolf et al."""
    WEB.require(root, "image", "misc/make_model_name.mat", *(["label"] if cropped else []))
    names, rows = {}, []
    with WEB.parsing(root):
        makes = cell_texts(read_mat(root / "misc/make_model_name.mat", "make_names"))
        models = cell_texts(read_mat(root / "misc/make_model_name.mat", "model_names"))
        for make in subfolders(root / "image"):
            for model in subfolders(make.path):
                model_id = int(model.name)
                names[model_id] = (makes[int(make.name) - 1], models[model_id - 1])
                for year in subfolders(model.path):
                    rows += [{"path": photo.path, "model_id": model_id} for photo in jpegs(year.path)]
    photos = _labelled(WEB.table(root, rows), names, "web")
    if cropped:
        photos["box"] = [_read_box(root / "label" / Path(path).relative_to(root / "image")) for path in photos["path"]]
    return photos


def _read_box(twin: Path) -> Box | None:
    """A label file holds the viewpoint, the number of boxes, and the box. Without one the photo stays whole."""
    try:
        return one_based_box(twin.with_suffix(".txt").read_bytes().split()[2:6])
    except (FileNotFoundError, ValueError):
        return None


def _read_surveillance(root: Path) -> DataFrame:
    SURVEILLANCE.require(root, "image", *SURVEILLANCE.markers)
    rows = []
    with SURVEILLANCE.parsing(root):
        cells = read_mat(root / "sv_make_model_name.mat", "sv_make_model_name")
        model_ids = [int(cell.item()) for cell in cells[:, 2]]
        names = dict(zip(model_ids, zip(cell_texts(cells[:, 0]), cell_texts(cells[:, 1]), strict=True), strict=True))
        for side in ("train", "test"):
            for line in (root / f"{side}_surveillance.txt").read_text(encoding="utf-8").split():
                model_id = model_ids[int(line.partition("/")[0]) - 1]
                rows.append({"path": f"{root}/image/{line}", "model_id": model_id, "split": side})
    return _labelled(SURVEILLANCE.table(root, rows), names, "surveillance")


def _labelled(photos: DataFrame, names: dict[int, tuple[str, str]], domain: str) -> DataFrame:
    """Label each model "Make Model". Names are not keys, so one that is shared or incomplete gets its id too."""
    readable = {
        model_id: model if f"{model} ".casefold().startswith(f"{make} ".casefold()) else f"{make} {model}".strip()
        for model_id, (make, model) in names.items()
    }
    uses = Counter(name.casefold() for name in readable.values())
    labels = {
        model_id: name if uses[name.casefold()] == 1 and names[model_id][1] else f"{name} (model {model_id})"
        for model_id, name in readable.items()
    }
    return photos.assign(label=photos["model_id"].map(labels), domain=domain)
