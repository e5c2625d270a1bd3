"""How the data layer tells a user what it left out."""

import sys
from collections.abc import Iterable
from contextvars import ContextVar

# While it is set, notices are gathered here under their headlines instead of being printed.
gathered: ContextVar[dict[str, list[str]]] = ContextVar("gathered")


def listing(names: Iterable[str], most: int = 20) -> str:
    """One indented line a name, cut short so that a thousand bad files do not bury the rest of the output."""
    lines = list(names)
    if len(lines) > most:
        lines[most:] = [f"... and {len(lines) - most:,} more"]
    return "".join(f"\n  {line}" for line in lines).encode(errors="backslashreplace").decode()


def notify(headline: str, names: Iterable[str]) -> None:
    """Count and name `names` on stderr; silent when there are none."""
    if (names := list(names)) and gathered.get(None) is not None:
        gathered.get()[headline] = names
    elif names:
        print(f"{headline} ({len(names):,}):{listing(names)}", file=sys.stderr)
