"""Spares Triton's interpreter work that has no effect on its results. It is a quarter of the suite's time."""

from dataclasses import replace
from functools import wraps

import triton.language as tl
from triton.runtime import interpreter


def speed_up():
    # It prepares a test for each integer operation, which only debug mode looks at.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    _patch_the_language_once_a_function()
    # Each operation describes its result's type anew.
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype, lambda dtype: dtype.name)
    _share_block_types()
    _share_tensor_shapes()


def _remembered(function, key):
    results = {}

    @wraps(function)
    def remembering(*args):
        if (name := key(*args)) not in results:
            results[name] = function(*args)
        return results[name]

    return remembering


def _attributes(cls):
    """A function that gives the attributes of a new `cls`."""
    initialize = cls.__init__

    def attributes(*args):
        initialize(instance := object.__new__(cls), *args)
        return vars(instance)

    return attributes


def _share_block_types():
    attributes = _remembered(_attributes(tl.block_type), lambda element, shape: (element.name, *map(int, shape)))
    tl.block_type.__init__ = lambda self, element_ty, shape: vars(self).update(attributes(element_ty, shape))


def _share_tensor_shapes():
    attributes = _remembered(_attributes(tl.tensor), lambda handle, type: type.name)
    tl.tensor.__init__ = lambda self, handle, type: vars(self).update(attributes(None, type), handle=handle)


def _patch_the_language_once_a_function():
    patching_call, seen = interpreter.InterpretedFunction.__call__, set()

    def call(function, *args, **keywords):
        if function in seen:
            return function.rewrite()(*args, **keywords)
        seen.add(function)
        return patching_call(function, *args, **keywords)

    interpreter.InterpretedFunction.__call__ = call
