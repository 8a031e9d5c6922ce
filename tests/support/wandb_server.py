"""A loopback mock of W&B's GraphQL, file_stream and storage endpoints, for the real client."""

import gzip
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import quote, unquote

import pandas as pd

PROJECT = {"id": "p", "name": "project", "entity": {"id": "e", "name": "entity"}}


@dataclass
class ServerRun:
    """The server's state of one run. `fields` has the variables of its UpsertBucket mutations."""

    fields: dict = field(default_factory=dict)
    history_lines: list = field(default_factory=list)
    summary_json: str = "{}"
    files: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def rows(self):
        return [json.loads(line) for line in self.history_lines]

    @property
    def keys(self):
        return {key for row in self.rows for key in row}

    @property
    def summary(self):
        return json.loads(self.summary_json)

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.fields["config"]).items()}

    def get_curve(self, key):
        return [(row["update"], row[key]) for row in self.rows if key in row]

    def get_table(self, key):
        table = json.loads(self.files[self.summary[key]["path"]])
        return pd.DataFrame(table["data"], columns=table["columns"])


@dataclass
class ServerArtifact:
    type: str
    digest: str
    files: dict = field(default_factory=dict)
    is_committed: bool = False


class MockServer:
    """Stores what the client sends.

    Attributes:
        runs: `ServerRun` by run id.
        artifacts: Every `ServerArtifact`. The index is its id.
        requests: The path, headers and decompressed body of every request, as bytes.
        get_status: Maps an endpoint and a request body to the HTTP status. The endpoint is
            file_stream, run_file, artifact_file, manifest, or the name of a GraphQL operation.
    """

    def __init__(self):
        self.runs = defaultdict(ServerRun)
        self.artifacts = []
        self.requests = []
        self.accept_all()
        self._lock = Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def accept_all(self):
        self.get_status = lambda endpoint, body: 200

    def reject(self, rejected_endpoint, status=403):
        """Answer with `status`. For 200, a GraphQL operation gets an `errors` response."""
        error_status = "errors" if status == 200 else status
        self.get_status = lambda endpoint, _: error_status if endpoint == rejected_endpoint else 200

    def get_committed_artifacts(self):
        """The files of the latest committed artifact of each type."""
        return {a.type: a.files for a in self.artifacts if a.is_committed}

    def handle_request(self, path, headers, body):
        """Return the HTTP status and the JSON response."""
        with self._lock:
            self.requests.append(f"{unquote(path)}\n{headers}\n".encode() + body)
            head, *segments = map(unquote, path.strip("/").split("/"))
            if head == "graphql":
                endpoint = re.search(r"(?:query|mutation) (\w+)", json.loads(body)["query"])[1]
            else:
                endpoint = "file_stream" if head == "files" else head
            status = self.get_status(endpoint, body)
            if status != 200:
                return 200 if status == "errors" else status, {"errors": [{"message": "rejected"}]}
            if head == "graphql":
                variables = json.loads(body).get("variables") or {}
                return 200, {"data": self._execute_operation(endpoint, variables)}
            if endpoint == "file_stream":
                self._append_stream(self.runs[segments[2]], json.loads(body))
            elif endpoint == "run_file":
                self.runs[segments[0]].files[segments[1]] = body
            elif endpoint == "artifact_file":
                self.artifacts[int(segments[0])].files[segments[1]] = body
            return 200, {}

    def _append_stream(self, run, request):
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            start = history["offset"]
            run.history_lines[start : start + len(history["content"])] = history["content"]
        if summary := files.get("wandb-summary.json"):
            run.summary_json = summary["content"][-1]
        run.exit_code = request.get("exitcode", run.exit_code)

    def _build_upload_url(self, *segments):
        return "/".join([self.url, *(quote(str(segment), safe="") for segment in segments)])

    def _execute_operation(self, operation, variables):
        match operation:
            case "RunResumeStatus" | "HistoryTail":
                return {"model": PROJECT | {"bucket": self._describe_run(variables["name"])}}
            case "UpsertBucket":
                run_id = variables.get("name") or variables["id"]
                fields = self.runs[run_id].fields
                fields.update({k: v for k, v in variables.items() if v is not None})
                bucket = {"id": run_id, "name": run_id, "displayName": fields.get("displayName")}
                return {"upsertBucket": {"bucket": bucket | {"config": "{}", "project": PROJECT}}}
            case "HistoryPage":
                lines = self.runs[variables["name"]].history_lines
                steps = range(variables["min"], variables["max"])
                page = [line for line in lines if json.loads(line)["_step"] in steps]
                return {"project": {"run": {"history": page}}}
            case "CreateRunFiles":
                run_id = variables["run"]
                files = [
                    {"name": name, "uploadUrl": self._build_upload_url("run_file", run_id, name)}
                    for name in variables["files"]
                ]
                return {"createRunFiles": {"runID": run_id, "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                given = variables["input"]
                self.artifacts.append(ServerArtifact(given["artifactTypeName"], given["digest"]))
                artifact = {"id": str(len(self.artifacts) - 1), "state": "PENDING"}
                artifact["artifactSequence"] = {"latestArtifact": None}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                file = {"id": "f", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
                key = operation[0].lower() + operation[1:]
                return {key: {"artifactManifest": {"id": "m", "file": file}}}
            case "CreateArtifactFiles":
                edges = []
                for file in variables["input"]["artifactFiles"]:
                    url = self._build_upload_url("artifact_file", file["artifactID"], file["name"])
                    node = {"uploadUrl": url, "uploadHeaders": []}
                    edges.append({"node": node | {"artifact": {"id": file["artifactID"]}}})
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                artifact = self.artifacts[int(variables["artifactID"])]
                artifact.is_committed = True
                result = {"id": variables["artifactID"], "digest": artifact.digest}
                return {"commitArtifact": {"artifact": result}}
        viewer = {"id": "u", "entity": "entity", "username": "user", "flags": "{}"}
        viewer["teams"] = {"edges": []}
        return {"viewer": viewer, "serverInfo": {"features": []}, "project": None, "entity": None}

    def _describe_run(self, run_id):
        if run_id not in self.runs:
            return None
        run = self.runs[run_id]
        return {
            "id": run_id,
            "name": run_id,
            "config": run.fields.get("config", "{}"),
            "summaryMetrics": run.summary_json,
            "historyLineCount": len(run.history_lines),
            "historyTail": json.dumps(run.history_lines[-1:]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, response = self.server.mock.handle_request(self.path, self.headers, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        """Keep stderr empty, since tests assert on it."""
