"""Numbers and assumptions in words, the same in the terminal and on the page."""

from detassign.audit.placing import Scaling

ASSUMED = {
    "start": "stand-ins for an untrained head, which predicts its biases",
    "end": "stand-ins for a trained head, whose priors each fit a nearby object",
}


def percent(share: float) -> str:
    """Never "0%" for a few objects, nor "100%" for nearly all."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def target(value: float) -> str:
    return f"{value:.0e}" if 0 < value < 0.01 else f"{value:.2f}" if value else "0"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def resizing(scaling: Scaling) -> str:
    limit = f", long side at most {scaling.long_limit} px" if scaling.side == "short" else ""
    return f"{scaling.side} side {scaling.imgsz} px{limit}"
