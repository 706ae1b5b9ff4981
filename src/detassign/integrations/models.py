"""Looks at the model and the rule that `patch` was given."""

from torch import nn

from detassign.rules.base import Rule
from detassign.rules.presets import get


class UnsupportedError(ValueError):
    """An adapter cannot serve this model, head or rule."""


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside DDP, DataParallel and `torch.compile`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a model, got {type(model).__name__}")
    if isinstance(model, nn.DataParallel) and len(model.device_ids) > 1:
        raise UnsupportedError("DataParallel's replicas would not get the patch: use DistributedDataParallel")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def as_rule(assigner: Rule | str) -> Rule:
    if not isinstance(assigner, Rule | str):
        raise TypeError(f"assigner is {assigner!r}; expected a rule, or a name from list_methods()")
    return get(assigner) if isinstance(assigner, str) else assigner


def is_stock(instance: object, stock: type, *methods: str) -> bool:
    """Whether these methods are those of the class `stock`, and neither a subclass nor the instance has its own."""
    return isinstance(instance, stock) and all(
        name not in vars(instance) and getattr(type(instance), name, None) is getattr(stock, name, None)
        for name in methods
    )


def require_stock(instance: object, stock: type, *methods: str) -> None:
    """Refuses to drop code of the user's own without a word."""
    if not isinstance(instance, stock):
        raise UnsupportedError(f"expected a {stock.__name__}, found a {type(instance).__name__}")
    for name in methods:
        if not is_stock(instance, stock, name):
            raise UnsupportedError(f"{type(instance).__name__} has its own {name}, which the patch would bypass")
