import math
import pickle

import pytest
import torch
from scipy.stats import chisquare

import detassign as da
from detassign.sampling import uniform
from tests.sampling.matches import assignment_of, shuffled
from tests.support.running import needs_gpu

COUNTS = [(100, 900), (3, 900), (0, 1000), (100, 5), (1000, 0), (0, 0), (16, 48)]


def seeded(seed: int = 0, device: str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((64, 0.25), [[16, 48], [3, 61], [0, 64], [16, 5], [16, 0], [0, 0], [16, 48]]),
        ((64, 0.25, 2.5), [[16, 40], [3, 7], [0, 2], [16, 5], [16, 0], [0, 0], [16, 40]]),
        ((7, 0.5), [[3, 4], [3, 4], [0, 7], [3, 4], [3, 0], [0, 0], [3, 4]]),
        ((1, 0), [[0, 1], [0, 1], [0, 1], [0, 1], [0, 0], [0, 0], [0, 1]]),
        ((10**6, 0.5), [list(count) for count in COUNTS]),
    ],
    ids=str,
)
def test_quotas(settings, expected, device):
    assignment = shuffled(COUNTS, 1000, device)
    result = da.sample_randomly(assignment, *settings)
    assert result.num_sampled().tolist() == expected
    assert not (result.sampled & assignment.ignored).any()
    assert result.matched is assignment.matched


@pytest.mark.parametrize("kind", [0, da.BACKGROUND])
@pytest.mark.parametrize(("candidates", "size"), [(5, 2), (6, 3), (9, 8), (10, 7)])
def test_every_subset_is_equally_likely(candidates, size, kind, device):
    draws = 6000
    assignment = assignment_of(torch.tensor([da.IGNORED] + [kind] * candidates).expand(draws, -1), device)
    sampled = da.sample_randomly(assignment, size, 1, generator=seeded()).sampled.cpu()
    subsets, counts = sampled.unique(dim=0, return_counts=True)
    assert subsets.sum(1).tolist() == [size] * math.comb(candidates, size)
    assert chisquare(counts).pvalue > 1e-3


def test_the_longest_chain_of_collisions_gives_distinct_ranks():
    """Step 1 repeats step 0, and each later step draws what the one before it fell back on."""
    noise = torch.tensor([0, 0, *range(2, 257)])
    ranks, _ = uniform._distinct_ranks(torch.tensor(258), torch.tensor(257), noise)
    assert ranks.tolist() == [0, *range(2, 258)]


@pytest.mark.parametrize("priors", [1000, 1024, 1025])
def test_a_seed_gives_one_draw_on_every_path(priors, device, monkeypatch):
    def draw(seed, device):
        return da.sample_randomly(shuffled(COUNTS, priors, device), 64, generator=seeded(seed)).sampled.cpu()

    state = torch.get_rng_state()
    first, other = draw(1, device), draw(2, device)
    monkeypatch.undo()
    assert first.equal(draw(1, "cpu"))
    assert not first.equal(other)
    assert torch.get_rng_state().equal(state)


@needs_gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_generator_on_the_gpu(device):
    first, second = (da.sample_randomly(shuffled(COUNTS, 1000, device), generator=seeded(1, "cuda")) for _ in range(2))
    assert first.sampled.equal(second.sampled)


def test_no_priors(device):
    assert da.sample_randomly(assignment_of([[], []], device)).num_sampled().tolist() == [[0, 0], [0, 0]]


def test_compiles_whole_for_any_number_of_priors():
    def sampled(matched):
        return da.sample_randomly(da.Assignment(matched, objects), 64, 0.25, 3).sampled

    objects = shuffled(COUNTS, 1000).objects
    torch.compiler.reset()
    compiled = torch.compile(sampled, fullgraph=True, backend="aot_eager")
    for priors, stance in [(1000, "default"), (1100, "default"), (1300, "fail_on_recompile")]:
        matched = shuffled(COUNTS, priors).matched
        with torch.random.fork_rng(), torch.compiler.set_stance(stance):
            result = compiled(matched)
        assert result.equal(sampled(matched))


def test_the_rule_keeps_what_the_inner_rule_says():
    objects = da.Objects.from_list([torch.tensor([[8.0, 8, 50, 60]])], [torch.tensor([0])])
    grid, rule = da.default_grid("atss", (64, 64)), da.Sampled(da.ATSS(), size=8)
    whole, result = rule.rule(grid, objects), rule(grid, objects, generator=seeded())
    assert whole.positive.any()
    assert result.matched.equal(whole.matched)
    assert result.quality.equal(whole.quality)
    assert result.pairs().equal(whole.pairs())
    assert result.sampled.equal(da.sample_randomly(whole, 8, generator=seeded()).sampled)
    assert pickle.loads(pickle.dumps(rule)) == rule


@pytest.mark.parametrize(
    "wrong",
    [
        {"size": 0},
        {"size": 2.5},
        {"positive_fraction": 1.5},
        {"positive_fraction": math.nan},
        {"max_negatives_per_positive": -1},
        {"max_negatives_per_positive": math.inf},
    ],
    ids=str,
)
def test_wrong_settings_are_refused_by_name(wrong):
    (name,) = wrong
    with pytest.raises(ValueError, match=f"{name} is"):
        da.sample_randomly(assignment_of([[0]]), **wrong)
    with pytest.raises(ValueError, match=f"{name} is"):
        da.Sampled(da.MaxIoU(), **wrong)


def test_wrong_kinds_are_refused_by_name():
    with pytest.raises(TypeError, match="assignment must be"):
        da.sample_randomly(torch.zeros(1, 4))
    with pytest.raises(TypeError, match="generator must be"):
        da.sample_randomly(assignment_of([[0]]), generator=3)
    with pytest.raises(ValueError, match="rule is 'rpn'"):
        da.Sampled("rpn")
