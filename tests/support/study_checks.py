"""What the tests of the studies with computed tables share."""

from lightning_perceptra.plugins import Plugins
from lightning_perceptra.studies.computed import ComputedTable
from lightning_perceptra.studies.config import load_study
from lightning_perceptra.studies.groups import study_groups
from lightning_perceptra.studies.results import read_claims


def flipped(results, cases):
    """Each claim's verdicts on its table, with the columns of its true case and its false one."""
    found = []
    for claim, case in zip(read_claims(results.config), cases, strict=True):
        table = results.tables[claim.table] if claim.table else results.table
        found.append([results.judge(claim, table.assign(**c))["verdict"] for c in case])
    return found


def full_plan(name):
    """The members, and the names of the tables, of the full scale."""
    config, plugins = load_study(name, True, {}), Plugins()
    assert read_claims(config)
    tables = [ComputedTable(table, config, plugins).name for table in config["tables"]]
    return sum(len(cell.seeds) for cell in study_groups(config, plugins)), tables
