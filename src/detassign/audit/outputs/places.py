"""Where objects were read from, for many rows at once."""

from detassign.audit.placing import Integers
from detassign.datasets.dataset import Dataset, source_of


def sources(dataset: Dataset, rows: Integers) -> list[str]:
    images, places = dataset.image.numpy()[rows].tolist(), dataset.places.numpy()[rows].tolist()
    files = dataset.annotation_files
    return [str(source_of(dataset.format, files[image], place)) for image, place in zip(images, places, strict=True)]
