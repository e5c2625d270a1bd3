"""The one way to name things and to draw a table, for a page, a spreadsheet or LaTeX. Text stays text in all three."""

import math
import re
from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
WORDS = {"f1": "F1", "auroc": "AUROC", "oscr": "OSCR", "alpha": "α", "ece": "calibration error", "paper": "paper's"}
WORDS |= {"95": "95%"}
PRINTED_NAMES = {
    **{"baseline": "no smoothing", "ls": "LS", "kd_ls": "KD-LS", "logitnorm": "LogitNorm", "api_net": "API-Net"},
    **{"msp": "MSP", "mls": "maximum logit", "normalised_logit": "normalised logit"},
    **{"gen": "GEN", "knn": "KNN", "costarr": "COSTARR"},
    **{"mahalanobis": "Mahalanobis", "relative_mahalanobis": "relative Mahalanobis"},
    **{"mahalanobis++": "Mahalanobis++", "relative_mahalanobis++": "relative Mahalanobis++"},
    **{"target": "target only", "source_target": "source + target", "degraded_web": "degraded web photos"},
    **{"siamese": "Siamese", "two_stream": "two-stream", "box3d": "3D box", "pretrained": "pre-training alone"},
    **{"parts": "parts alone", "ceiling": "ceiling (sharp photos)", "joint": "joint training"},
    "frozen_target": "frozen: target only",
    "frozen_hallucination": "frozen: paper's network",
    "twin": "frozen: twin network",
    "frozen_degraded_web": "frozen: degraded web",
    "twin_degraded_web": "frozen: twin + degraded web",
    "fresh_copies": "fresh degraded copies",
    "matching": "matching twins",
}
NAMED_COLUMNS = ("method", "score", "score_name")  # a class that is called `ls` keeps its name
# Percentages, of which a table's best is the highest or the lowest.
HIGHER = re.compile(r"(paper_|kit's_|track_)?(f1|accuracy|auroc|oscr|hit_rate)(_gain)?|paper_(medium|hard)")
LOWER = re.compile(r"(false_accepts_at_95_kept|ece)(_gain)?")
CONDITIONS = ("per", "camera", "unknowns", "seed")  # rows compete only where these are equal
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
    | {"α": r"$\alpha$", "λ": r"$\lambda$", "τ": r"$\tau$", "Σ": r"$\Sigma$", "φ": r"$\phi$", "μ": r"$\mu$"}
    | {"−": "$-$", "×": r"$\times$"}
)


def label(name: Any) -> str:
    """A method's or a score's name as a paper prints it. Any other name, such as a user's own, stays as it is."""
    return PRINTED_NAMES.get(name, str(name))


def heading(column: Any) -> str:
    """`paper_f1` as "paper's F1"."""
    return "paper" if column == "paper" else " ".join(WORDS.get(word, word) for word in str(column).split("_"))


def share_text(share: float) -> str:
    """A share from 0 to 1, with the digits that tell it from both."""
    distance = min(share, 1 - share)
    places = 2 - math.floor(math.log10(distance)) if distance > 0 else 1
    return f"{share:.{min(places, 7)}f}".rstrip("0").rstrip(".") if not 0 < share < 1e-7 else f"{share:.0e}"


def _number_format(values: pd.Series, percent: bool) -> str:
    """One format for a column: measurements to a tenth, settings as they were typed, and no two thresholds alike."""
    values = values.dropna().astype(float)
    largest, name = values.abs().max(), str(values.name)
    if percent or HIGHER.fullmatch(name) or LOWER.fullmatch(name):
        return "z.1f"
    if (values % 1 == 0).all() or largest >= 1000:
        return "z,.0f" if largest >= 10_000 and name != "seed" else "z.0f"
    if name == "threshold":
        distinct = (f"z.{places}f" for places in range(2, 9) if values.round(places).nunique() == values.nunique())
        return next(distinct, "z.9g")
    if all(float(f"{value:.3g}") == value for value in values) and not values.round(1).equals(values):
        return "zg"
    return "z.1f" if largest >= 1 else "z.3g"


def _cells(table: pd.DataFrame, name: Any) -> list[str]:
    values, bounded = table[name].infer_objects(), f"{name}_low" in table and f"{name}_high" in table
    if pd.api.types.is_bool_dtype(values) or not pd.api.types.is_numeric_dtype(values):
        printed = label if name in NAMED_COLUMNS else heading if name == "figure" else str
        return [printed(value) if present else "" for value, present in zip(values, values.notna(), strict=True)]
    form = _number_format(values, bounded)
    cells = [format(value, form) if pd.notna(value) else "" for value in values]
    if not bounded:
        return cells
    bounds = zip(cells, table[f"{name}_low"], table[f"{name}_high"], strict=True)
    return [f"{cell} ({low:z.1f} to {high:z.1f})" if cell and pd.notna(low) else cell for cell, low, high in bounds]


def _shown(table: pd.DataFrame) -> list[Any]:
    bounds = {f"{name}_{end}" for name in table for end in ("low", "high")}
    return [name for name in table if name not in bounds]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text under printed names, with each `x`, `x_low`, `x_high` folded into one cell."""
    return pd.DataFrame({heading(name): _cells(table, name) for name in _shown(table)}, dtype=object)


def as_html(table: pd.DataFrame) -> str:
    # The two "ignore" classes keep MathJax from typesetting a name such as $a_b$.
    with pd.option_context("display.max_colwidth", None):
        page = readable(table).to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
    return page.replace("$", "<span>$</span>")


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value

    # As objects, because pandas' own strings refuse a file name that is not valid Unicode.
    words = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    text = {name: pd.Series([inert(value) for value in table[name]], table.index, object) for name in words}
    guarded = table.assign(**text).rename(columns=inert)
    return guarded.to_csv(index=False, header=header, float_format="%.6g", lineterminator="\n")


def _best(table: pd.DataFrame, name: Any) -> list[bool]:
    """Which rows print the best figure. None does where all tie, or where the rows are classes and so no rivals."""
    sign = 1 if HIGHER.fullmatch(str(name)) else -1 if LOWER.fullmatch(str(name)) else 0
    if not sign or "class" in table or not pd.api.types.is_numeric_dtype(table[name]):
        return [False] * len(table)
    values, conditions = sign * table[name].round(1), [table[each] for each in CONDITIONS if each in table]
    rivals = values.groupby(conditions or (lambda _: 0), dropna=False)
    return ((values == rivals.transform("max")) & (values > rivals.transform("min"))).tolist()


def _latex_number(cell: str, bold: bool) -> str:
    number, _, interval = re.sub(r"(?<!e)-", "$-$", cell).partition(" ")
    return (rf"\textbf{{{number}}}" if bold else number) + (rf" {{\scriptsize {interval}}}" if interval else "")


def as_latex(table: pd.DataFrame) -> str:
    """A table for the packages booktabs and graphicx, which shrinks if it is wider than its column."""
    table, columns, sides = table.reset_index(drop=True), [], ""
    for name in _shown(table):
        cells, numbers = _cells(table, name), pd.api.types.is_numeric_dtype(table[name])
        cells = [*map(_latex_number, cells, _best(table, name))] if numbers else [c.translate(LATEX) for c in cells]
        columns.append([heading(name).translate(LATEX), *cells])
        sides += "r" if numbers else "l"
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    opening = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", rf"\begin{{tabular}}{{{sides}}}"]
    return "\n".join([*opening, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", ""])
