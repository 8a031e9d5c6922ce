"""Reads the real W&B client's offline files back, and answers its poll for the Stop button."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import AsyncMock, Mock

from wandb.proto.wandb_internal_pb2 import Record, Result
from wandb.sdk.wandb_run import RunStatusChecker


@dataclass
class Log:
    """One offline run."""

    folder: Path
    run: object = None
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    metrics: list = field(default_factory=list)
    artifacts: dict = field(default_factory=dict)

    @property
    def keys(self):
        return {key for row in self.rows for key in row}

    def curve(self, key):
        return [(row["update"], row[key]) for row in self.rows if key in row]

    def table(self, key):
        import pandas as pd

        (path,) = (self.folder / "files" / "media" / "table").glob(f"{key}_*.table.json")
        return pd.DataFrame(**{k: json.loads(path.read_text())[k] for k in ("columns", "data")})


def records(path):
    """The protocol buffers in a .wandb file, which is a LevelDB log after a 7-byte header."""
    data, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        parts += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(parts)
            parts = b""


def read_logs(folder):
    """The runs that `wandb sync FOLDER/wandb` would find."""

    def items(entries):
        return {e.key or e.nested_key[0]: json.loads(e.value_json) for e in entries}

    logs = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        logs.append(log := Log(path.parent))
        for record in records(path):
            match record.WhichOneof("record_type"):
                case "run":
                    log.run, log.config = record.run, items(record.run.config.update)
                case "config":
                    log.config |= items(record.config.update)
                case "history":
                    log.rows.append(items(record.history.item))
                case "summary":
                    log.summary |= items(record.summary.update)
                case "metric":
                    log.metrics.append(record.metric)
                case "artifact":
                    files = {entry.path: entry for entry in record.artifact.manifest.contents}
                    log.artifacts[record.artifact.type] = files
                case "exit":
                    log.exit_code = record.exit.exit_code
    return logs


def uploaded(folder):
    """Every byte that `wandb sync FOLDER/wandb` would read: the logs, their files and artifacts."""
    parts = []
    for path in Path(folder).glob("wandb/offline-run-*/*.wandb"):
        files = [file for file in (path.parent / "files").rglob("*") if file.is_file()]
        for record in records(path):
            parts.append(record.SerializeToString())
            files += [Path(entry.local_path) for entry in record.artifact.manifest.contents]
        parts += [file.read_bytes() for file in files]
    return b"".join(parts)


def press_stop(run):
    """Run the client's own poll for the Stop button, against a server that says "stop"."""
    answer = Result()
    answer.response.stop_status_response.run_should_stop = True
    interface = Mock(deliver_async=AsyncMock())
    interface.deliver_async.return_value.wait_async.return_value = answer
    checker = RunStatusChecker(run.id, run._wl.asyncer, interface, run._settings)
    checker._stop_checker.start()
    return interface.deliver_async
