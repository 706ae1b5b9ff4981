import torch

import detassign as da

LABELS = [0, 0, 1]


def assignment_of(matched, device: str = "cpu") -> da.Assignment:
    """Matches to three objects, of which the first two share a class."""
    matched = torch.as_tensor(matched, dtype=torch.int32, device=device)
    labels = torch.tensor(LABELS, device=device)
    objects = da.Objects(torch.zeros(3, 4, device=device), labels, labels * 0, batch_size=len(matched))
    return da.Assignment(matched, objects)


def shuffled(counts: list[tuple[int, int]], priors: int, device: str = "cpu") -> da.Assignment:
    """Each image has these numbers of positives and background priors, at random places. The rest is ignored."""
    generator = torch.Generator().manual_seed(0)
    matched = torch.full((len(counts), priors), da.IGNORED)
    for row, (positives, negatives) in zip(matched, counts, strict=True):
        places = torch.randperm(priors, generator=generator)
        row[places[:positives]] = torch.arange(positives) % len(LABELS)
        row[places[positives : positives + negatives]] = da.BACKGROUND
    return assignment_of(matched, device)
