"""The options that measurements share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    device: str
    peers: bool
    seconds: float  # for timing one side of one row
    peer_seconds: float  # after which a slow peer is stopped, if that is enough to show the least ratio
    memory_gib: float  # that a peer may take on the CPU
    step_images: int | None = None  # that a whole step takes; by default, each model has its own number
