"""Writing the W&B runs of a population or a study. The logger and `sync` both do it here."""

import json
import os
import re
import secrets
import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_perceptra.errors import PerceptraError, check_choice
from lightning_perceptra.io.files import to_json, write_csv, write_text
from lightning_perceptra.runtime.summaries import MAX_LOGGED_GROUPS, curves
from lightning_perceptra.tracking.client import PROJECT, Client
from lightning_perceptra.tracking.contents import Contents

RUNS = ("population", "group", "member")
MAX_RUNS = 1_000
MAX_ROWS = 10_000  # W&B cuts a table off here
_GENERATED_NAME = re.compile(r".*-[0-9a-f]{6}|run-[0-9a-f]{12}")  # of a sweep's run directory


class Synced(NamedTuple):
    """Whether W&B took everything, and one line to show the user."""

    ok: bool
    message: str


@dataclass(frozen=True)
class Destination:
    """Where a folder goes in W&B. The folder remembers it, so that it stays one run."""

    id: str = ""
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    runs: str = "population"
    log_model: bool = False
    log_data: bool = False
    history: str = ""  # the checksum of the history.csv that a study first sent

    def __post_init__(self) -> None:
        check_choice("kind of runs", self.runs, RUNS)

    @classmethod
    def of(cls, folder: Path) -> "Destination":
        """The one that `folder` remembers, or a blank one."""
        try:
            return cls(**json.loads((folder / "wandb" / "destination.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()

    def remember(self, folder: Path) -> None:
        write_text(folder / "wandb" / "destination.json", to_json(asdict(self)) + "\n")

    def filled(self, name: str, options: Mapping[str, Any], grouped: bool = False) -> "Destination":
        """With the `options` that are given, and then W&B's variables or the defaults."""
        to = replace(self, **{key: value for key, value in options.items() if value is not None})
        key, name = to.id or secrets.token_hex(6), to.name or os.environ.get("WANDB_NAME") or name
        own_group = f"{name}-{key[:6]}" if grouped or to.runs != "population" else None
        project = to.project or os.environ.get("WANDB_PROJECT") or PROJECT
        group = to.group or os.environ.get("WANDB_RUN_GROUP") or own_group
        return replace(to, id=key, name=name, project=project, group=group)

    def redact_name(self, public_name: str | None) -> "Destination":
        """Return a copy with `public_name` for a name that a sweep has built from its values."""
        if public_name is None or not _GENERATED_NAME.fullmatch(self.name or ""):
            return self
        group = self.group and self.group.replace(str(self.name), public_name)
        return replace(self, name=public_name, group=group)

    def check(self, groups: int, members: int) -> None:
        """Refuse more runs than W&B can show or take in reasonable time."""
        if (count := {"group": groups, "member": members}.get(self.runs, 1)) > MAX_RUNS:
            raise PerceptraError(
                f"One W&B run per {self.runs} would be {count:,} runs and the limit is "
                f"{MAX_RUNS:,}: set runs to {RUNS[RUNS.index(self.runs) - 1]}."
            )


def send_directory(directory: Path, destination: Destination, contents: Contents) -> Synced:
    """Write the `contents` that were read from `directory`, and return the outcome.

    Raises:
        PerceptraError: `destination.runs` asks for too many runs.
    """
    destination.check(contents.members["group"].nunique(), len(contents.members))
    # W&B cannot redraw a curve, so a study whose members have changed becomes another run.
    checksum = ""
    if contents.job_type == "study":
        checksum = sha256((directory / "history.csv").read_bytes()).hexdigest()[:8]
    destination = replace(destination, history=destination.history or checksum)
    destination = destination.redact_name(contents.public_name)
    destination.remember(directory)
    if checksum != destination.history:
        destination = replace(destination, id=f"{destination.id}-{checksum}")
    with closing(Client(directory)) as client, client.guard():
        open_run(client, destination, contents)
        finish_run(client, destination, contents)
    return Synced(not client.error, outcome(client, saved=True))


def open_run(client: Client, to: Destination, contents: Contents, **options: Any) -> None:
    """Start a run with the `options` of `Client.open`, and send its history so far."""
    members = contents.members
    shared = {k: c.iloc[0] for k, c in members.items() if c.nunique() == 1 and c.notna().all()}
    options |= {key: getattr(to, key) for key in ("id", "project", "entity", "group", "name")}
    client.open(contents.config | shared, job_type=contents.job_type, **options)
    if (history := contents.history).empty:
        return
    groups = history["member"].map(members.set_index("member")["group"]).to_numpy()
    if members["group"].nunique() > MAX_LOGGED_GROUPS or contents.job_type == "group":
        groups = np.full(len(history), "all")
    numbers = history.loc[:, "status":].select_dtypes("number")
    columns = {name: column.to_numpy() for name, column in numbers.items()}
    stopped = history["status"].to_numpy() == "diverged"
    for step, rows in sorted(history.groupby("step").indices.items()):
        diverged, own = stopped[rows], groups[rows]
        values = {name: column[rows] for name, column in columns.items()}
        values = {k: v for k, v in values.items() if diverged.all() or not np.isnan(v).all()}
        logged = curves(values, diverged, ["all"])
        logged = {name: logged[name] for name in (*values, "diverged")}
        # One at a time, as a study's groups differ in size. One member has no quantiles.
        if contents.job_type != "member":
            for group in pd.unique(own):
                at = own == group
                logged = (
                    curves({k: v[at] for k, v in values.items()}, diverged[at], [group]) | logged
                )
        client.log(int(step), logged)


def finish_run(client: Client, to: Destination, contents: Contents) -> None:
    """End the open run, and write one for each group or member if `to.runs` says so."""
    if not _finish_with_attachments(client, contents):
        return
    _supersede_earlier_logs(client, to.id.partition("-")[0])
    members, history = contents.members, contents.history
    if to.runs == "population" or not contents.finished:
        return
    for index, (_, own) in enumerate(members.groupby(to.runs, sort=False)):
        name = own["group"].iloc[0] + f" seed={own['seed'].iloc[0]}" * (to.runs == "member")
        part = Contents(to.runs, contents.config, own, history[history.member.isin(own.member)])
        open_run(client, replace(to, id=f"{to.id}-{to.runs}-{index}", name=name), part)
        if not client.finish(0):
            return


def outcome(client: Client, saved: bool) -> str:
    """One line on how it went. `saved` says that `perceptra sync` can read the folder."""
    command = f"perceptra sync {shlex.quote(str(client.folder))}"
    if client.error:
        remedy = f" To send them later: {command}" if saved else ""
        cause = " ".join(client.error.split())[:300].rstrip(".")
        return f"Warning: W&B failed ({cause}). The results are unharmed.{remedy}"
    if client.mode == "offline":
        command = command if saved else f"wandb sync {shlex.quote(str(client.folder / 'wandb'))}"
        unset = "unset WANDB_MODE, " if os.environ.get("WANDB_MODE") == "offline" else ""
        return f"W&B logged offline. To upload, {unset}run `wandb login`, and then: {command}"
    return f"W&B: {client.url}" if client.url else "Nothing was sent, as W&B is disabled."


def _finish_with_attachments(client: Client, contents: Contents) -> bool:
    """End the run with its tables, figures and artifacts, unless the server has the same ones.

    The server's summary lists a file whose upload was rejected too, so a local receipt is kept.
    """
    exit_code = int(not contents.finished)
    if client.mode != "online" or not client.run:
        return client.finish(exit_code, lambda: _attach(client, contents))
    receipt_path = client.folder / "wandb" / "receipt.txt"
    receipt = f"{client.url} {_hash_attachments(contents)}\n"
    if client.run.resumed and receipt_path.exists() and receipt_path.read_text() == receipt:
        return client.finish(exit_code)
    receipt_path.unlink(missing_ok=True)
    is_complete = client.finish(exit_code, lambda: _attach(client, contents))
    if is_complete and not client.error:
        write_text(receipt_path, receipt)
    return is_complete


def _hash_attachments(contents: Contents) -> str:
    checksum = sha256()
    for key, table in contents.tables.items():
        checksum.update(f"{key}\n{table.to_csv()}".encode())
    for files in (contents.media, *contents.artifacts.values()):
        for name, path in sorted(files.items()):
            checksum.update(name.encode())
            if path.is_file():  # otherwise `_attach` reports it
                checksum.update(path.read_bytes())
    return checksum.hexdigest()


def _supersede_earlier_logs(client: Client, run_id: str) -> None:
    """The new log has the whole history, so `wandb sync` must not find the older ones too."""
    for log in list(client.folder.glob(f"wandb/offline-run-*-{run_id}*")):
        if log.name != Path(client.run.dir).parent.name:
            (superseded := log.parent / "superseded").mkdir(exist_ok=True)
            log.rename(superseded / f"{log.name}-{secrets.token_hex(2)}")
    if client.staging is not None:
        client.staging.remove_earlier_areas()


def _attach(client: Client, contents: Contents) -> None:
    import wandb

    if len(results := contents.tables.get("members", pd.DataFrame())) > MAX_ROWS:
        write_csv(whole := client.folder / "wandb" / "members.csv", results)
        contents.artifacts["members"] = {whole.name: whole}
        first = pd.factorize(results["seed"])[0].argsort(kind="stable")[:MAX_ROWS]
        contents.tables["members"] = results.iloc[np.sort(first)]  # every group's first seeds
        contents.summary["members_in_table"] = MAX_ROWS
    for key, table in contents.tables.items():
        text = dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "string")
        cells = table.astype(text).astype(object).where(table.notna(), None)
        # The client checks types cell by cell, slowly. One value settles the type of a column.
        shown = wandb.Table(list(table), cells.bfill()[:1].to_numpy().tolist())
        shown.data = cells.to_numpy().tolist()
        client.run.log({key: shown})
    for name, path in contents.media.items():
        if path.suffix == ".html":
            client.run.log({name: wandb.Html(path.read_text("utf-8"), False, True)})
        else:
            client.run.log({client.keys[name]: wandb.Image(str(path))})
    client.run.summary.update(contents.summary)
    for kind, files in contents.artifacts.items():
        artifact = wandb.Artifact(f"{kind}-{client.run.id}", type=kind)
        for name, path in files.items():
            client.size += artifact.add_file(str(path), name, skip_cache=True).size or 0
        client.run.log_artifact(artifact)
