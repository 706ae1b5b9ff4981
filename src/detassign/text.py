"""Names from a data set, made safe to show."""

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
