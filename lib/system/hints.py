"""How a name that is not known gets refused."""

import difflib
from collections.abc import Collection, Iterable

LISTED = 40  # more choices than this are no help in a message


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence to append: the nearest of `choices`, or else all of them."""
    choices = list(dict.fromkeys(choices))
    if close := difflib.get_close_matches(str(name), choices, 1):
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= LISTED else ""


def require_known(names: Iterable[str], choices: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(f"{complaint} {name!r}.{did_you_mean(name, choices)}")
