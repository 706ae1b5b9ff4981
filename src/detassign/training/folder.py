"""A comparison's folder: its settings, and a checkpoint for each run."""

import io
import json
import pickle
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from detassign.files import written_whole

FORMAT, VERSION = "detassign-compare", 1
RESULTS, PAGE, _SETTINGS = "results.json", "results.html", "settings.json"


class Folder:
    """Opening it records the settings, or refuses if it holds runs with others."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings, file = path, settings, path / _SETTINGS
        path.mkdir(parents=True, exist_ok=True)
        taken = [*path.glob("*.pt"), *path.glob("results.*")]
        if file.exists():
            stored = self._read_settings(file)
            if taken:
                self._check_same(stored, settings)
                return
        elif taken:
            raise ValueError(f"{path} holds {taken[0].name}, and is no comparison's folder; choose another with --out")
        self.write_json(_SETTINGS, {"settings": settings})

    def load(self, method: str, seed: int, description: dict[str, str]) -> dict[str, Any] | None:
        file = self._checkpoint(method, seed)
        try:
            state: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
        except FileNotFoundError:
            return None
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise ValueError(f"{file} is damaged; delete it to train that run again") from error
        _check_format(file, state)
        self._check_same(state["settings"], self.settings)
        stored = {"code": description["code"]} | state["method"]  # The key is optional.
        self._check_same(stored, description, f"{method} was trained with another definition")
        return state

    def save(self, method: str, seed: int, description: dict[str, str], state: dict[str, Any]) -> None:
        data = io.BytesIO()  # PyTorch's own writer would report a full disk as a fault in its archive.
        torch.save(
            {"format": FORMAT, "version": VERSION, "settings": self.settings, "method": description, **state}, data
        )
        self.write(self._checkpoint(method, seed).name, data.getvalue())

    def write_json(self, name: str, document: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION, **document}, indent=1, allow_nan=False)
        self.write(name, text.encode() + b"\n")

    def write(self, name: str, data: bytes) -> None:
        with written_whole(self.path / name) as file:
            file.write(data)

    def _checkpoint(self, method: str, seed: int) -> Path:
        return self.path / f"{quote(method, safe='+')}-seed{seed}.pt"

    def _read_settings(self, file: Path) -> dict[str, Any]:
        try:
            document = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(
                f"{file} is not a comparison's settings ({error}); choose another folder with --out"
            ) from error
        _check_format(file, document)
        settings: dict[str, Any] = document["settings"]
        return settings

    def _check_same(
        self, stored: dict[str, Any], wanted: dict[str, Any], problem: str = "its runs have other settings"
    ) -> None:
        changes = [
            f"{key} was {stored.get(key)} and is now {value}"
            for key, value in wanted.items()
            if stored.get(key) != value
        ]
        if changes:
            raise ValueError(
                f"cannot resume {self.path}: {problem}: {'; '.join(changes)}. Restore them, or choose another --out"
            )


def _check_format(file: Path, document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} was not written by detassign compare; choose another folder with --out")
    if document["version"] > VERSION:
        raise ValueError(
            f"{file} has format version {document['version']}, and this detassign reads {VERSION}: upgrade it"
        )
