"""A trainer builds a model of its own, so the patch reaches it through callbacks. DDP workers get them by pickle."""

from dataclasses import dataclass
from typing import Any

from ultralytics.nn.tasks import load_checkpoint
from ultralytics.utils import LOGGER

from detassign.integrations.ultralytics.hooks import OWN_RULE, PatchState
from detassign.integrations.ultralytics.support import check_model, detector_in

# The attribute of a saved model that names its rule. It is text, so that it loads without this package.
_RECORD = "detassign_rule"


@dataclass(eq=False)
class Callback:
    patch: PatchState
    event: str

    def __call__(self, trainer: Any) -> None:
        _EVENTS[self.event](self.patch, trainer)


def register(owner: Any, patch: PatchState) -> None:
    for event in _EVENTS:
        owner.add_callback(event, Callback(patch, event))


def registered(owner: Any) -> PatchState | None:
    return next((each.patch for each in owner.callbacks["on_train_epoch_start"] if isinstance(each, Callback)), None)


def unregister(owner: Any) -> None:
    for event in _EVENTS:
        owner.callbacks[event] = [each for each in owner.callbacks[event] if not isinstance(each, Callback)]


def _start_training(patch: PatchState, trainer: Any) -> None:
    check_model(detector_in(trainer.model))
    if trainer.resume:
        saved, _ = load_checkpoint(trainer.args.resume)  # type: ignore[no-untyped-call]
        _check_resumed(patch, getattr(saved, _RECORD, OWN_RULE))
    patch.lost.history.clear()
    reminder = ". To resume this run, patch the checkpoint in the same way" if patch.changes_rule else ""
    LOGGER.info(f"detassign: assigning with {patch}{reminder}")


def _check_resumed(patch: PatchState, recorded: str) -> None:
    if recorded == str(patch):
        return
    if not patch.changes_rule:
        raise ValueError(f"this run was trained with {recorded}: pass that to patch(), or name the rule to change to")
    LOGGER.warning(f"detassign: until now, this run was trained with {recorded}")


def _start_epoch(patch: PatchState, trainer: Any) -> None:
    """At each epoch, since the host makes a new EMA copy after a NaN, and other callbacks may make a new criterion."""
    patch.epoch = trainer.epoch
    # The host starts an epoch again when memory runs out, and after a NaN. Only the last attempt counts.
    patch.lost.end_epoch(trainer.epoch)
    patch.lost.history[:] = [counts for counts in patch.lost.history if counts.epoch < trainer.epoch]
    live = detector_in(trainer.model)
    for whole in (trainer.model, trainer.ema.ema):
        model = detector_in(whole)
        # The copy's is made from the live model too: the two share their `args` only after the first epoch.
        criterion = getattr(model, "criterion", None) or live.init_criterion()
        model.criterion = patch.hook(model, criterion)
    if patch.changes_rule:
        setattr(trainer.ema.ema, _RECORD, str(patch))


def _end_epoch(patch: PatchState, trainer: Any) -> None:
    if patch.end_epoch() is None:
        raise RuntimeError("detassign computed no loss in this epoch: something has replaced or bypassed the criterion")


_EVENTS = {"on_train_start": _start_training, "on_train_epoch_start": _start_epoch, "on_train_epoch_end": _end_epoch}
