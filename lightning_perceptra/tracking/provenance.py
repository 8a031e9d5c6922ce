"""The record of which labels and columns of a sweep derive from private settings."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from lightning_perceptra.io.files import to_json, write_text
from lightning_perceptra.lightning_api import Callback, LightningModule, Trainer

_FILE_NAME = "privacy.json"


@dataclass(frozen=True)
class Provenance:
    """What a sweep's plan knows about the origin of its values, which its tables do not show.

    Attributes:
        public_labels: By group name, the parts of the name that may be sent, such as
            ["group 0", "lr=0.1"]. `group N` replaces all of the group's private labels.
        public_columns: The columns that the sweep adds to the results, and that may be sent.
        private_columns: Its other columns.
        is_model_private: Whether a model setting shares a value with private data settings.
    """

    public_labels: dict[str, list[str]]
    public_columns: list[str]
    private_columns: list[str]
    is_model_private: bool

    @classmethod
    def parse(cls, record: object) -> Self | None:
        """Return the provenance in the JSON value `record`, or None if it is missing or invalid."""
        try:
            return cls(**record)  # type: ignore[arg-type]
        except TypeError:
            return None

    @classmethod
    def load(cls, run_directory: Path) -> Self | None:
        """Return the provenance that `save` wrote, or None if it is missing or invalid."""
        try:
            return cls.parse(json.loads((run_directory / _FILE_NAME).read_bytes()))
        except (OSError, ValueError):
            return None

    @classmethod
    def assume_private(cls, group_names: Iterable[str], axes: Sequence[str] = ()) -> Self:
        """Return the provenance of a sweep that has no record: every value may be private."""
        labels = {name: [f"group {index}"] for index, name in enumerate(group_names)}
        return cls(labels, [], ["variant", *axes], is_model_private=True)

    def save(self, run_directory: Path) -> None:
        """Write privacy.json in `run_directory`."""
        write_text(run_directory / _FILE_NAME, to_json(asdict(self)) + "\n")

    def has_groups(self, group_names: Iterable[str]) -> bool:
        """Return whether the record covers all of `group_names`."""
        return all(name in self.public_labels for name in group_names)

    def select_groups(self, group_names: Iterable[str]) -> Self:
        """Return the record for one population of the sweep, which has `group_names`."""
        return replace(self, public_labels={name: self.public_labels[name] for name in group_names})

    def get_public_names(self) -> dict[str, str]:
        """Return the name that may be sent for each group, by group name."""
        return {name: " ".join(labels) or "all" for name, labels in self.public_labels.items()}

    def get_shared_name(self) -> str:
        """Return a name for all the groups together: the public labels that they share."""
        first, *others = self.public_labels.values()
        shared = [label for label in first if all(label in labels for labels in others)]
        return " ".join(shared) or "sweep"


class ProvenanceCallback(Callback):
    """Carries a population's provenance to the logger, and saves it for a later `sync`.

    Args:
        provenance: The record for the population's groups.
        run_directory: Where to save it, or None for a fit that writes no files.
    """

    def __init__(self, provenance: Provenance, run_directory: Path | None) -> None:
        self.provenance = provenance
        self._run_directory = run_directory

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run_directory is not None and trainer.is_global_zero:
            self.provenance.save(self._run_directory)
