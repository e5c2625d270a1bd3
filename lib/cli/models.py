"""The commands about sources and saved models. Each is a thin call of a Python function, imported when it is needed."""

import atexit
import gc
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

READING = ("level", "track_pattern", "camera_pattern")


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Options that were left out are not passed on, so each default is stated once, where it is used."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _model(arguments: Namespace) -> Any:
    # Importing torch makes many objects and no garbage. Searching them again and again would take a second.
    gc.disable()
    from lib.recogniser import Recogniser

    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # or Triton, which comes with torch, reports them as leaks
    return Recogniser.load(arguments.model, arguments.device or "auto", mixed=arguments.mixed)


def _print_tables(tables: dict[str, Any]) -> None:
    from lib.show.tables import readable

    print("\n\n".join(f"{title}:\n{readable(table).to_string(index=False)}" for title, table in tables.items()))


def _save_sheet(image: Any, arguments: Namespace, name: str) -> None:
    from lib.system.files import atomic, default_out

    path = Path(arguments.sheet or default_out() / name).expanduser()
    with atomic(path, "--sheet") as scratch:
        image.save(scratch, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)
    print(f"The picture is {path}", file=sys.stderr)


def check(arguments: Namespace) -> None:
    from lib.data.check import check_source, describe_check

    report = check_source(arguments.source, **given(arguments, *READING))
    if arguments.labels:
        from lib.recogniser import suspect_labels
        from lib.show.recogniser_views import suspect_sheet

        ranked = suspect_labels(arguments.source, **given(arguments, *READING, "preset", "device"))
        suspects = ranked.head(max(int((ranked["suspicion"] > 0).sum()), len(ranked) // 10, 10))
        report["suspect_labels"] = suspects[["path", "label", "likely", "suspicion"]].to_dict("records")
        _save_sheet(suspect_sheet(suspects), arguments, "suspect-labels.jpg")
    print(json.dumps(report, indent=1) if arguments.json else describe_check(report))


def fit(arguments: Namespace) -> None:
    from lib import recogniser
    from lib.study.parameters import read_value

    options = given(arguments, *READING, "web", "small", "sharp_only", "preset", "keep", "seed", "device", "detector")
    overrides = {name: read_value(text) for name, text in arguments.set}
    print(recogniser.fit(arguments.source, arguments.out, overrides=overrides, **options).summary())


def predict(arguments: Namespace) -> None:
    model = _model(arguments)
    from lib.show.tables import as_csv

    if not model.card.calibrated:
        print("This model is of format 1 and has no confidence. `carstudy calibrate` gives it one.", file=sys.stderr)
    for number, table in enumerate(
        model.stream(arguments.paths, **given(arguments, "track_pattern", "detector", "largest"))
    ):
        if arguments.json:
            rows = table.astype(object).where(table.notna(), None).to_dict("records")
            print(*map(json.dumps, rows), sep="\n", flush=True)
        else:
            print(as_csv(table, header=number == 0), end="", flush=True)


def evaluate(arguments: Namespace) -> None:
    model = _model(arguments)
    from lib import recogniser

    found = recogniser.evaluate(model, arguments.source, **given(arguments, *READING, "detector"))
    if arguments.json:
        print(json.dumps(found.as_json(), indent=1))
    else:
        _print_tables(dict(found.tables().values()))


def calibrate(arguments: Namespace) -> None:
    model = _model(arguments)
    from lib import recogniser

    options = given(arguments, *READING, "detector", "keep", "let_through")
    model, table = recogniser.calibrate(model, arguments.source, arguments.out, **options)
    _print_tables({"The trade-off, in percent": table})
    print(f"\n{model.summary()}")


def enrol(arguments: Namespace) -> None:
    model = _model(arguments)
    from lib import recogniser

    print(
        recogniser.enrol(
            model, arguments.source, arguments.out, **given(arguments, *READING, "detector", "refuse")
        ).summary()
    )


def explain(arguments: Namespace) -> None:
    model = _model(arguments)
    from lib import recogniser
    from lib.show.recogniser_views import explanation_sheet

    found = recogniser.explain(model, arguments.photo, arguments.source, **given(arguments, "level"))
    _print_tables({f"{found}. The best classes, in percent": found.runners_up})
    _save_sheet(explanation_sheet(found), arguments, "explanation.jpg")


def export(arguments: Namespace) -> None:
    from lib.recogniser import Recogniser

    print(Recogniser.load(arguments.model, "cpu").export_onnx(Path(arguments.model).expanduser() / "model.onnx"))
