"""The run directory of one of a study's populations."""

from collections.abc import Iterable
from pathlib import Path

from lightning_perceptra.callbacks.run_folder import RunFolder
from lightning_perceptra.lightning_api import LightningModule, Trainer
from lightning_perceptra.modules.base import PopulationModule
from lightning_perceptra.provenance.hashing import hash_file
from lightning_perceptra.provenance.recorder import DependencyRecorder, merge_manifests
from lightning_perceptra.provenance.run_records import CHECKPOINT_FILES, RESULT_FILES, RunRecord
from lightning_perceptra.runtime.ranks import Ranks


class RecordedRunDirectory(RunFolder):
    """Also keeps a `RunRecord` that covers each checkpoint, and at the end the results.

    Args:
        path: The directory.
        config: Text for config.yaml.
        recorder: Records the dependencies of this rank.
    """

    def __init__(self, path: Path, config: str | None, recorder: DependencyRecorder) -> None:
        super().__init__(path, config=config)
        self._recorder = recorder

    def save_run(self, trainer: Trainer, module: PopulationModule) -> None:
        self._write_record(trainer, ())  # so that a kill during the save leaves a resumable run
        super().save_run(trainer, module)
        self._write_record(trainer, CHECKPOINT_FILES)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_end(trainer, pl_module)
        self._write_record(trainer, RESULT_FILES)

    def _write_record(self, trainer: Trainer, file_names: Iterable[str]) -> None:
        ranks = Ranks(trainer.global_rank, trainer.world_size)
        manifests = ranks.gather(self._recorder.get_manifest())

        def write() -> None:
            previous_record = RunRecord.read(self.path)
            if previous_record is not None and self.checkpoint is not None:
                manifests.insert(0, previous_record.dependencies)
            file_hashes = {name: hash_file(self.path / name) for name in file_names}
            RunRecord(merge_manifests(manifests), file_hashes).write(self.path)

        ranks.on_first(write)
