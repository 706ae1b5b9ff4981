"""One method, trained with one seed."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detassign.audit.methods import Method
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs, Losses
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.training.data import Images, joined
from detassign.training.detector import Detector
from detassign.training.parts import parts_of
from detassign.training.processes import Process
from detassign.training.scoring import score
from detassign.training.settings import Settings

_WEIGHT_DECAY, _WARMUP_SHARE, _PRETRAINED_SHARE = 0.05, 0.05, 0.2


class Trainee(nn.Module):
    """One module, so that a rule's own parameters are trained, saved and shared between processes too."""

    def __init__(self, detector: Detector, grid: Grid, criterion: Criterion) -> None:
        super().__init__()
        self.detector, self.grid, self.criterion = detector, grid, criterion

    def forward(self, pixels: Tensor, objects: Objects, epoch: float | None) -> tuple[Losses, HeadOutputs]:
        outputs = self.detector(pixels)
        return self.criterion(self.grid, objects, outputs, epoch=epoch), outputs


class Run:
    """`history` has a record for each finished epoch."""

    def __init__(
        self,
        method: Method,
        seed: int,
        images: Images,
        backbone: nn.Module,
        settings: Settings,
        process: Process,
        workers: int,
    ) -> None:
        self.seed, self.images, self.settings, self.process, self.workers = seed, images, settings, process, workers
        classes, device = len(images.dataset.class_names), process.device
        grid, criterion = parts_of(method, settings.loss, images.canvas, classes)
        torch.manual_seed(seed)
        detector = Detector(copy.deepcopy(backbone), grid, criterion, classes, settings.freeze)
        self.model = Trainee(detector, grid, criterion).to(device)
        self.optimizer = torch.optim.AdamW(self._groups(), fused=True)
        self.scaler = torch.GradScaler(device.type, enabled=device.type == "cuda")
        self.history: list[dict[str, Any]] = []
        self._shared = DistributedDataParallel(self.model) if process.world > 1 else self.model

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"model": self.model.state_dict(), "history": self.history}
        if len(self.history) < self.settings.epochs:
            state |= {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        return state

    def resume(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        self.history = state["history"]

    def rehearse(self) -> None:
        """One image's loss, so that a rule that cannot run is refused before any training."""
        with torch.no_grad(), self.process.autocast():
            self.model.eval()(*joined([self.images[self.images.train[0], None]], self.process.device), None)

    def train_epoch(self, on_step: Callable[[], object]) -> None:
        epoch, process, started = len(self.history), self.process, time.perf_counter()
        steps = self.images.shuffled(self.settings.batch, self.seed, epoch)
        torch.manual_seed(int(np.random.default_rng([self.seed, epoch, process.rank]).integers(2**31)))
        self.model.train()
        sums = torch.zeros(4, dtype=torch.float64, device=process.device)
        own_steps = [keys[process.rank :: process.world] for keys in steps]
        for step, samples in enumerate(self.images.load(own_steps, self.workers)):
            (pixels, objects), now = joined(samples, process.device), epoch + step / len(steps)
            self._set_rate((now + 1 / len(steps)) / self.settings.epochs, now / self.settings.epochs)
            with process.autocast():
                losses, outputs = self._shared(pixels, objects, now)
            self.optimizer.zero_grad()
            self.scaler.scale(losses.total).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            total, lost = losses.total.detach(), losses.assignment.lost()
            sums += torch.stack(
                [total.nan_to_num(0, 0), total.isfinite(), lost.sum(), lost.new_full((), len(lost), dtype=torch.int64)]
            )
            on_step()
        loss, finite, lost, count = process.mean(sums).tolist()
        # A scaler skips a step that overflows. Without one, a single such step has ruined the weights.
        if finite < (len(steps) / 2 if self.scaler.is_enabled() else len(steps)):
            raise ValueError(f"the loss was not finite in epoch {epoch + 1}; try a lower --lr")
        record = {"loss": loss / finite, "lost": lost / max(count, 1), "seconds": time.perf_counter() - started}
        record["assignment_ms"] = 1000 * self._assignment_seconds(objects, outputs, now)
        scores = process.from_first(self._score) if self.settings.is_scored(epoch) else None
        self.history.append({**record, "scores": scores})

    def _score(self) -> dict[str, float | None]:
        model = self.model.eval()
        return score(
            model.detector, model.grid, model.criterion, self.images, self.settings.batch, self.process, self.workers
        )

    def _groups(self) -> list[dict[str, Any]]:
        """Only kernels decay. `share` is of the learning rate."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.model.named_parameters():
            share = _PRETRAINED_SHARE if self.settings.pretrained and name.startswith("detector.backbone.") else 1.0
            if parameter.requires_grad:
                groups.setdefault((share, _WEIGHT_DECAY if parameter.ndim == 4 else 0.0), []).append(parameter)
        return [{"params": own, "share": share, "weight_decay": decay} for (share, decay), own in groups.items()]

    def _set_rate(self, after: float, before: float) -> None:
        """A linear warm-up and a cosine, from the shares of the run that are done after and before this step."""
        rate = self.settings.lr * min(after / _WARMUP_SHARE, 1) * (1 + math.cos(math.pi * before)) / 2
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]

    def _assignment_seconds(self, objects: Objects, outputs: HeadOutputs, epoch: float) -> float:
        """Of one step, run again: timing every step would make a GPU wait."""
        self.process.wait()
        started = time.perf_counter()
        with torch.no_grad():
            self.model.criterion.assign(self.model.grid, objects, outputs, epoch=epoch)
        self.process.wait()
        return time.perf_counter() - started
