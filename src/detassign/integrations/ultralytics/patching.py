"""The public calls."""

from copy import deepcopy
from functools import partial
from typing import Any, NoReturn

from torch import nn
from ultralytics.engine.model import Model
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.utils import LOGGER

from detassign.integrations.lost_objects import LostObjects
from detassign.integrations.models import UnsupportedError, as_rule
from detassign.integrations.ultralytics import callbacks
from detassign.integrations.ultralytics.hooks import CriterionFactory, PatchState, patch_on, unhook
from detassign.integrations.ultralytics.support import detector_in
from detassign.rules.base import Rule
from detassign.rules.presets import list_methods


def patch[M](model: M, assigner: Rule | str | None = None, *, one_to_one: Rule | str | None = None) -> M:
    """Makes `model` train with detassign, in place, and returns it. A second call replaces the first.

    Args:
        model: A `YOLO` or a trainer, before `train()`; or a bare detect, OBB, segment or pose model.
        assigner: A rule, or its name. By default the model's own, which gives the host's losses and gradients.
        one_to_one: The same for the second head of YOLOv10 and YOLO26, which `assigner` leaves alone. Here
            `"yolov10"` and `"yolo26"` name the rules of those models' second heads.

    Raises:
        UnsupportedError: If the model, its loss or the rule cannot be served. The model is then unchanged.
        RuntimeError: If the installed host has another version, or another loss, than the one that is reproduced.
    """
    if isinstance(one_to_one, str) and f"{one_to_one}_one2one" in list_methods():
        one_to_one += "_one2one"
    first, second = (None if given is None else as_rule(given) for given in (assigner, one_to_one))
    state, detector = PatchState((first, second)), _detector(model)
    if detector is not None:
        state.check(detector)
    elif not isinstance(model, BaseTrainer):  # A trainer builds its model later.
        raise UnsupportedError("cannot patch an exported model: load a .pt or .yaml file")
    unpatch(model)
    if isinstance(model, Model | BaseTrainer):
        callbacks.register(model, state)
    if isinstance(model, Model):
        vars(model).update(tune=_refuse_tuning, save=partial(_save_unpatched, model))
    if detector is not None and not isinstance(model, BaseTrainer):
        detector.init_criterion = CriterionFactory(detector, state)
        if getattr(detector, "criterion", None) is not None:
            state.hook(detector, detector.criterion)
    if detector is model and "task" in vars(model):  # A YOLO gives its model this attribute.
        LOGGER.warning(
            "detassign: this serves your own loop. YOLO.train() builds a new model: for that, patch the YOLO"
        )
    return model


def unpatch[M](model: M) -> M:
    """Gives `model` the host's own loss again, and returns it. A model that is not patched stays as it is."""
    if (detector := _detector(model)) is not None:
        unhook(detector)
    if isinstance(model, Model | BaseTrainer):
        callbacks.unregister(model)
    if isinstance(model, BaseTrainer) and model.ema is not None:
        unhook(detector_in(model.ema.ema))
    if vars(model).get("tune") is _refuse_tuning:
        del vars(model)["tune"], vars(model)["save"]
    return model


def lost_objects(model: Any) -> LostObjects:
    """The count of objects that got no positive. A trainer, or `set_epoch`, ends each epoch."""
    return _state(model).lost


def set_epoch(model: Any, epoch: int) -> None:
    """In your own loop, call it before each epoch, from 0. Warm-ups read it, and it logs the last epoch's count."""
    state = _state(model)
    if epoch != state.epoch:
        state.end_epoch()
    state.epoch = epoch


def _detector(model: Any) -> Any:
    if not isinstance(model, nn.Module | BaseTrainer):
        raise TypeError(f"expected an Ultralytics YOLO, trainer or model; got {type(model).__name__}")
    inner = model.model if isinstance(model, Model | BaseTrainer) else model
    return detector_in(inner) if isinstance(inner, nn.Module) else None


def _state(model: Any) -> PatchState:
    state = callbacks.registered(model) if isinstance(model, Model | BaseTrainer) else patch_on(_detector(model))
    if state is None:
        raise ValueError("this model is not patched: call patch(model) first")
    return state


def _save_unpatched(model: Any, *args: Any, **kwargs: Any) -> None:
    """A pickle of a patched model refers to a method, which the host's restricted loader refuses."""
    patched = model.model
    model.model = unpatch(deepcopy(patched))
    try:
        type(model).save(model, *args, **kwargs)
    finally:
        model.model = patched


def _refuse_tuning(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("tune() trains without the model's callbacks, and so without detassign: call unpatch first")
