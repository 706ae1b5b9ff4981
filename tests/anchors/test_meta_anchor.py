import pytest
import torch

import detassign as da
from detassign import backends
from tests.support.running import assert_identical, assign, every_backend
from tests.support.scenes import random_scene

SHAPES = [(32, 32), (16, 64), (50, 20)]


def test_filters_of_a_worked_example():
    head = da.MetaAnchor(1, 1, kernel_size=1, hidden=2)
    weights = {"base": [[0.5, 0.5]], "embed.weight": [[1, 0], [0, 1]], "expand.weight": [[1, 2], [-1, 0]]}
    head.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    expected = torch.tensor([[[1.1931, -0.1931]], [[0.5, 0.5]]])
    torch.testing.assert_close(head.filters([(16, 64), (32, 32)], 32), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("data_dependent", [False, True])
def test_outputs_are_in_the_order_of_a_grid_and_every_parameter_learns(data_dependent):
    head = da.MetaAnchor(3, 4, hidden=16, data_dependent=data_dependent).double()
    features = torch.randn(2, 3, 5, 7, dtype=torch.float64)
    outputs = head(features, torch.tensor(SHAPES), (32, 48))
    filters = head.filters(SHAPES, (32, 48), features).expand(2, -1, -1, -1)
    patches = torch.nn.functional.unfold(features, 3, padding=1)
    expected = torch.einsum("bpc,bkop->bcko", patches, filters[..., :-1]) + filters[:, None, :, :, -1]
    torch.testing.assert_close(outputs, expected.flatten(1, 2))
    assert filters[0].equal(filters[1]) != data_dependent
    outputs.square().sum().backward()
    assert all(parameter.grad.any() for parameter in head.parameters())


def jittered_grid(step: int) -> da.Grid:
    jitter = torch.rand(2, 3, 2, generator=torch.Generator().manual_seed(step)) + 0.5
    return da.Grid((64, 64), (16, 32), torch.tensor(SHAPES) * jitter)


@every_backend
def test_new_shapes_at_each_step_build_nothing_new(backend, monkeypatch):
    rule = da.get("retinanet")
    scene = random_scene(jittered_grid(0), (64, 64), [("mixed", 4)], seed=0)
    first = assign(rule, scene, backend)
    steps = [scene.replace(grid=jittered_grid(step)) for step in (1, 2)]
    expected = [assign(rule, step.replace(prior_boxes=step.grid.boxes()), "reference") for step in steps]
    monkeypatch.setattr(backends, "build", lambda *_: pytest.fail("a program was built again"))
    for step, own in zip(steps, expected, strict=True):
        assert not own.matched.equal(first.matched)
        assert_identical(assign(rule, step, backend), own)


def test_a_compiled_step_takes_new_shapes_as_priors():
    rule, objects = da.get("retinanet"), random_scene(jittered_grid(0), (64, 64), [("mixed", 4)], seed=0).objects()
    torch.compiler.reset()
    compiled = torch.compile(lambda boxes: rule(da.Priors(boxes), objects).matched, fullgraph=True, backend="aot_eager")
    for step, stance in enumerate(["default", "fail_on_recompile"]):
        grid = jittered_grid(step)
        with torch.compiler.set_stance(stance):
            assert compiled(grid.boxes()).equal(rule(grid, objects).matched)


def test_wrong_input_is_refused_by_name():
    with pytest.raises(ValueError, match="kernel_size is 2"):
        da.MetaAnchor(3, 4, kernel_size=2)
    with pytest.raises(ValueError, match=r"features has shape \[1, 5, 2, 2\]"):
        da.MetaAnchor(3, 4)(torch.ones(1, 5, 2, 2), SHAPES, 32)
    with pytest.raises(ValueError, match=r"a shape is \(0, 4\)"):
        da.MetaAnchor(3, 4).filters([(0, 4)], 32)
    with pytest.raises(ValueError, match="needs the feature map"):
        da.MetaAnchor(3, 4, data_dependent=True).filters(SHAPES, 32)
