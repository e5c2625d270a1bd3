"""The one way to draw a table, for a page, a spreadsheet or LaTeX. Text stays text in all three."""

from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NAMES = {"f1": "F1", "auroc": "AUROC", "oscr": "OSCR", "alpha": "α", "ece": "calibration error"}
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"α": r"$\alpha$", "λ": r"$\lambda$", "τ": r"$\tau$", "Σ": r"$\Sigma$", "−": "$-$"}
)


def heading(column: str) -> str:
    """`paper_f1` as "paper's F1"."""
    words = ["paper's" if word == "paper" else NAMES.get(word, word) for word in column.split("_")]
    return " ".join(words)


def signed(interval: Any) -> str:
    return f"{interval.estimate:+z.1f} ({interval.low:+z.1f} to {interval.high:+z.1f})"


def _cell(value: Any, column: str) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:g}" if column in ("alpha", "λ") else f"{value:z.1f}"
    return str(value)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, with each `x`, `x_low`, `x_high` folded into one cell."""
    columns = {}
    for name in table:
        if name.endswith(("_low", "_high")) and name.rpartition("_")[0] in table:
            continue
        cells = [_cell(value, name) for value in table[name]]
        if f"{name}_low" in table:
            bounds = zip(cells, table[f"{name}_low"], table[f"{name}_high"], strict=True)
            cells = [
                f"{cell} ({low:z.1f} to {high:z.1f})" if cell and pd.notna(low) else cell for cell, low, high in bounds
            ]
        columns[heading(name)] = cells
    return pd.DataFrame(columns)


def as_html(table: pd.DataFrame) -> str:
    # The two "ignore" classes keep MathJax from typesetting a name such as $a_b$.
    with pd.option_context("display.max_colwidth", None):
        return (
            readable(table)
            .to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")
            .replace("$", "<span>$</span>")
        )


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value

    # As objects, because pandas' own strings refuse a file name that is not valid Unicode.
    words = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    text = {name: pd.Series([inert(value) for value in table[name]], table.index, object) for name in words}
    guarded = table.assign(**text).rename(columns=inert)
    return guarded.to_csv(index=False, header=header, float_format="%.6g", lineterminator="\n")


def as_latex(table: pd.DataFrame) -> str:
    """A booktabs table."""
    text = readable(table).map(lambda cell: cell.translate(LATEX))
    return text.rename(columns=lambda name: name.translate(LATEX)).to_latex(index=False, escape=False)
