"""What has reached W&B's server, which the client's own calls do not report."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import wandb

# The components of the client's service that upload. Errors elsewhere lose no data.
_UPLOADERS = ("filestream:", "file transfer:", "runfiles:", "runupserter:", "sender:")
_PAGE_SIZE = 200  # rows; far more than are logged for one update
_TAIL_QUERY = """query HistoryTail($entity: String, $project: String, $name: String!) {
  model(name: $project, entityName: $entity) { bucket(name: $name) { historyTail } }
}"""
_PAGE_QUERY = """query HistoryPage(
  $entity: String!, $project: String!, $name: String!, $min: Int64!, $max: Int64!, $size: Int!
) {
  project(name: $project, entityName: $entity) {
    run(name: $name) { history(minStep: $min, maxStep: $max, samples: $size) }
  }
}"""


def read_upload_error(log_path: Path) -> str:
    """Return the first upload error in a run's debug-internal.log, or "" if there is none.

    `Run.finish` returns normally after a rejected upload, and only this log records it.
    """
    with log_path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if '"level":"ERROR' in line:
                entry = json.loads(line)
                if entry["msg"].startswith(_UPLOADERS):
                    return f"{entry['msg']} {entry.get('error', '')}"
    return ""


def fetch_last_values(run: "wandb.Run", step_key: str) -> dict[str, Any]:
    """Return what the server's history holds for the largest value of `step_key`.

    The summary is only the fallback: the client can send it before the rows that it describes,
    so after a failure it may be ahead of the history.

    Args:
        run: A resumed online run.
        step_key: The key of the x axis.

    Raises:
        Exception: The server rejects a query.
    """
    import wandb

    execute_query: Callable[..., Any] = wandb.Api(timeout=20)._service_api.execute_graphql
    variables = {"entity": run.entity, "project": run.project, "name": run.id}
    tail = execute_query(_TAIL_QUERY, variables)["model"]["bucket"]["historyTail"]
    rows = [json.loads(line) for line in json.loads(tail or "[]")]
    if not rows:
        return {}
    end = rows[-1]["_step"] + 1
    bounds = {"min": max(0, end - _PAGE_SIZE), "max": end, "size": _PAGE_SIZE}
    project = execute_query(_PAGE_QUERY, variables | bounds)["project"]
    page = project["run"]["history"] if project else []
    summary = dict(run.summary)
    if page:
        rows = [*map(json.loads, page), *rows]
    elif summary.get("_step") in (None, end - 1):  # a resume that logs no row drops `_step`
        rows = [summary]
    rows = [row for row in rows if step_key in row]
    last_step = max((row[step_key] for row in rows), default=None)
    return {key: value for row in rows if row[step_key] == last_step for key, value in row.items()}
