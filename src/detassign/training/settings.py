"""What all runs of a comparison share."""

from dataclasses import dataclass

from detassign.structures.checks import check_count, check_number


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The detector and its schedule.

    Attributes:
        epochs: Passes over the training images.
        imgsz: Each image's long side in pixels. By default 320, or 128 for the generated scenes.
        batch: Images in a step, over all processes.
        lr: AdamW's highest learning rate. A pretrained backbone takes a fifth of it.
        backbone: A timm model: its name, or a folder with its config.json and weights.
        pretrained: Start from the backbone's weights. By default yes, but for the generated scenes.
        freeze: Leave the backbone as it is, which makes a step about three times as fast.
        loss: Give every method this preset's loss, priors and head, so that the rule alone varies.
        scorings: How many times to score during a run, for the curves. The table has the last.
    """

    epochs: int = 12
    imgsz: int | None = None
    batch: int = 8
    lr: float = 4e-3
    backbone: str = "resnet18.a1_in1k"
    pretrained: bool | None = None
    freeze: bool = False
    loss: str | None = None
    scorings: int = 4

    def check(self) -> None:
        for name in ("epochs", "batch", "scorings"):
            check_count(name, getattr(self, name), low=1)
        check_number("lr", self.lr, above=0)

    def is_scored(self, epoch: int) -> bool:
        """After this epoch, counted from 0. The last always is."""
        return (epoch + 1) * self.scorings // self.epochs > epoch * self.scorings // self.epochs
