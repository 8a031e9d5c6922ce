"""A study from its file to its report."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.engine.backends import is_cuda_visible
from lightning_perceptra.errors import check_choice
from lightning_perceptra.io.files import create_run_directory, write_csv
from lightning_perceptra.io.folders import lock_study
from lightning_perceptra.io.presets import Config
from lightning_perceptra.plugins import Plugins
from lightning_perceptra.provenance.recorder import DependencyRecorder
from lightning_perceptra.runtime.quiet import quiet
from lightning_perceptra.runtime.ranks import Ranks
from lightning_perceptra.runtime.signals import Interrupted
from lightning_perceptra.studies.claims import Claim, with_status
from lightning_perceptra.studies.computed import ComputedTable
from lightning_perceptra.studies.config import HARDWARE, load_study
from lightning_perceptra.studies.groups import StudyGroup, study_groups
from lightning_perceptra.studies.report import write_report, write_verdicts
from lightning_perceptra.studies.results import StudyResults, read_claims, study_code
from lightning_perceptra.studies.store import Store, StoredRun
from lightning_perceptra.studies.training import QUIET, Populations, progress_bar
from lightning_perceptra.training import plan
from lightning_perceptra.training.devices import is_one_process
from lightning_perceptra.training.runner import build_trainer, start_ranks


def run_study(
    study: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    full: bool = False,
    overrides: Mapping[str, Any] | None = None,
    report: bool = True,
) -> StudyResults:
    """Run a study, or what `out` still lacks of it, and return its results and verdicts.

    Args:
        study: A shipped study's name, a YAML file, or the same as a mapping. A mapping can hold
            rules, targets, metrics and classes as objects.
        out: The study's folder. By default a new one under runs/.
        full: Apply the study's `full` section.
        overrides: Values by dotted key, such as {"trainer.devices": 2, "seeds": 16}.
        report: Also draw the figures and write report.html.

    Returns:
        The `StudyResults`, with `table`, `history` and `verdicts`.
    """
    plugins = Plugins()
    config = load_study(study, full, overrides or {}, plugins)
    study_code(config)
    claims = read_claims(config)
    for stated in claims:
        if stated.table is not None or not config["model"]:
            check_choice("table", stated.table, config["tables"])
    recorder = DependencyRecorder()
    computed = [ComputedTable(name, config, plugins, recorder) for name in config["tables"]]
    hardware = {name: value for name, value in config["trainer"].items() if name in HARDWARE}
    with quiet(), ExitStack() as stack:
        # With "auto", each population picks its own device.
        picks = hardware.get("accelerator", "auto") == "auto" and is_one_process(hardware)
        trainer = build_trainer(hardware | QUIET | ({"accelerator": "cpu"} if picks else {}))
        on_gpu = is_cuda_visible() if picks else trainer.strategy.root_device.type != "cpu"
        groups = study_groups(config, plugins, on_gpu, recorder)
        measures = [plugins.resolve("measure", name, {}) for name in config["measures"]]
        ranks = start_ranks(trainer)
        groups = _adopt_keys_of_first_rank(groups, ranks)
        populations = Populations(groups, measures, hardware, recorder)
        show = hardware.get("enable_progress_bar", True) and not ranks.rank

        stores: list[Store] = []  # only the first rank has one

        def begin() -> tuple[Path, list[StoredRun], float]:
            stores.append(store := Store(None if out is None else Path(out), groups, recorder))
            if groups:
                with recorder.record():
                    _rehearse(config, groups, claims, populations, store)
            folder = create_run_directory(Path(config["name"]).name) if out is None else Path(out)
            stack.callback(lock_study(folder, config["name"]).release)
            store.register(folder)
            return folder, store.pending_runs, sum(table.read_cache(folder) for table in computed)

        folder, runs, calls = ranks.on_first(begin)
        total = sum(map(populations.cost, runs)) + calls
        tables: dict[str, pd.DataFrame] = {}
        factors = {table.name: table.factors for table in computed}

        def compute() -> None:
            tables.update({table.name: table.compute(folder, bar) for table in computed})
            for stated in claims:
                if stated.table is not None:
                    stated.judge(tables[stated.table], factors[stated.table])

        def end() -> None:
            results = history = pd.DataFrame(columns=["member", "seed", "group", "status"])
            if groups:
                results, history = stores[0].collect_tables()
                results = with_status(results, config["finished"])
            for name, table in tables.items():
                write_csv(folder / "tables" / f"{name}.csv", table)
            plan.save_tables(folder, groups, (results, history), config, factors)
            found.append(StudyResults.load(folder, plugins))
            write_verdicts(found[0])
            if report:
                write_report(found[0])

        try:
            with progress_bar(config["name"], total, show) as bar, recorder.record():
                ranks.on_first(compute)
                populations.train(runs, folder, bar, ranks, on_gpu)
        except Interrupted:
            if not ranks.rank:
                again = f"Run again with --out {shlex.quote(str(folder))}"
                print(f"Stopped and saved. {again}", file=sys.stderr)
            raise
        found: list[StudyResults] = []
        ranks.on_first(end)
    return found[0] if found else StudyResults.load(folder, plugins)


def _adopt_keys_of_first_rank(groups: Sequence[StudyGroup], ranks: Ranks) -> list[StudyGroup]:
    """Return `groups` with the keys of rank 0. A key differs by rank if it holds, say, the time."""
    keys = ranks.on_first(lambda: [(group.shared_key, group.key) for group in groups])
    pairs = zip(groups, keys, strict=True)
    return [replace(group, shared_key=shared_key, key=key) for group, (shared_key, key) in pairs]


def _rehearse(
    config: Config,
    groups: Sequence[StudyGroup],
    claims: Sequence[Claim],
    populations: Populations,
    store: Store,
) -> None:
    """Try every pending run for one update, and every claim on a table of the shape to come."""
    seen = store.read_first_rows()
    for run in store.pending_runs:
        seen |= dict(zip(run.keys, populations.dry_run(run).to_dict("records"), strict=True))
    table = pd.DataFrame([seen[group.key] for group in groups for _ in group.seeds])
    table = with_status(plan.combine(plan.member_table(groups), table), config["finished"])
    # Whether a measurement exists may depend on the training that is still to come.
    measured = table.columns[table.columns.get_loc("step") + 1 :]
    settings = [name for row in seen.values() for name in list(row)[: list(row).index("status")]]
    table[measured.difference([*settings, "diverged", "finished", "unfinished"])] = np.nan
    for name in config["summary"]:
        check_choice("summary column", name, table.select_dtypes(["number", "bool"]))
    for stated in claims:
        if stated.table is None:
            stated.judge(table, plan.factors(groups))
