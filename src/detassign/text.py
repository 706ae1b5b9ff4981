"""Names and settings from users, made fit to show."""

import re
import unicodedata


def printable(text: object) -> str:
    r"""With control characters, changes of writing direction and bytes that are not UTF-8 spelled out, as `\x1b`."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def shortened(text: object, width: int) -> str:
    shown = printable(text)
    return shown if len(shown) <= width else shown[: width - 3] + "..."


def without_addresses(value: object) -> str:
    """The same in every process. A user's rule may hold a function, which prints with its address."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
