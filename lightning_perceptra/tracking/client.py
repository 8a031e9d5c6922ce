"""Calls to the W&B client, made so that it cannot prompt, raise, or hold up the training."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, SupportsFloat
from zlib import crc32

from lightning_perceptra.io.files import to_json
from lightning_perceptra.tracking.delivery import fetch_last_values, read_upload_error
from lightning_perceptra.tracking.staging import StagingArea, remove_table_drafts

Job = Callable[[], object]
PROJECT = "lightning-perceptra"
STEP = "update"
TIMEOUT_SECONDS = 60.0  # for each wait on the client, plus one for each megabyte
_SETTINGS: dict[str, Any] = {
    **{"init_timeout": 20, "finish_timeout": 600, "finish_timeout_raises": True},
    **{"silent": True, "console": "off", "symlink": False, "allow_val_change": True},
    # Nothing about the machine, the command line, the working folder or the code.
    **{"host": "", "program": "", "docker": "", "save_code": False, "x_save_requirements": False},
    **{"x_disable_meta": True, "x_disable_stats": True, "x_disable_machine_info": True},
    **{"disable_git": True, "label_disable": True, "sagemaker_disable": True},
}


class Keys(dict[str, str]):
    """W&B's key for each name: `loss/q10/adam lr=0.5` is `loss__q10__adam_lr_0p5`.

    W&B sorts and filters only keys that match [_a-zA-Z][_a-zA-Z0-9]*, and ignores their case. A
    name whose key is taken, or `reserved`, gets its checksum as a suffix.
    """

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def __missing__(self, name: str) -> str:
        key = re.sub(r"(?<=\d)\.(?=\d)", "p", re.sub(r"-(?=\d)", "m", name))
        key = re.sub(r"\W|^(?=\d|$)", "_", key.replace("/", "__"), flags=re.ASCII)
        while key.lower() in self._taken:
            key += f"_{crc32(name.encode()):08x}"
        self._taken.add(key.lower())
        return self.setdefault(name, key)

    def of(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {self[name]: value for name, value in values.items()}


@contextmanager
def environment(**defaults: str) -> Iterator[None]:
    """For a while, turn off the client's messages and error reports, and set `defaults`."""
    quiet = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    before = {name: os.environ[name] for name in defaults | quiet if name in os.environ}
    os.environ.update(defaults | before | quiet)
    try:
        yield
    finally:
        for name in defaults | quiet:
            os.environ.pop(name, None)
        os.environ.update(before)


def find_mode() -> str:
    """online, offline or disabled. It never prompts, and with no login contacts nothing."""
    import wandb

    mode = os.environ.get("WANDB_MODE") or wandb.setup().settings.mode
    if mode in ("offline", "dryrun", "disabled"):
        return "disabled" if mode == "disabled" else "offline"
    if wandb.run is not None:  # the client will not look for a login now
        return "offline" if wandb.run.offline or wandb.run.disabled else "online"
    return "online" if wandb.login(prompt=False, verify=False) else "offline"


def _is_same(sent: object, value: object) -> bool:
    """Return whether `value` has been `sent`. In strict JSON, ∞ is the text "Infinity"."""
    if isinstance(value, float) and sent in ("Infinity", "-Infinity"):
        return float(str(sent)) == value
    return sent == value


class Client:
    """Writes one run after another under `folder`/wandb. `error` is the first failure.

    The calls are made in order on a thread, since any of them blocks if W&B's service is silent.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.mode, self.error, self.url = folder, "", "", ""
        self.run: Any = None
        self._hooks = sys.exit, sys.excepthook  # which each start of the service wraps once more
        self._owns_service, self._silent = "WANDB_SERVICE" not in os.environ, False
        self.staging: StagingArea | None = None
        self._activate_staging: Callable[[], AbstractContextManager[None]] = nullcontext
        self._is_global_run = False  # whether `wandb.run` is this client's
        self._undo, self._jobs = ExitStack(), SimpleQueue[Job | None]()
        Thread(target=self._work, daemon=True).start()

    def open(self, config: Any, trial: bool = False, stop: Job = lambda: None, **init: Any) -> None:
        """Start a run, which may be a sweep's `trial`. W&B's Stop button calls `stop`."""
        self.run, self.keys, self.size = None, Keys(STEP, "members", "verdicts", "report"), 0
        self._sent: dict[str, Any] = {}
        init["config"] = json.loads(to_json(config), object_hook=lambda own: Keys().of(own))
        init |= {"dir": self.folder.absolute(), "settings": _SETTINGS | {"stop_fn": stop}}
        self.call(lambda: self._open(trial, init))
        if self.run and not self.run.disabled and self.staging is None:
            self._create_staging_area(init["id"])

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        """Log what the run does not hold yet, here or on the server, without waiting."""
        last = self._sent.get(STEP, -1)
        if step > last:
            self._sent = {STEP: step}
        row = {k: float(v) if isinstance(v, SupportsFloat) else v for k, v in values.items()}
        fresh = {k: v for k, v in self.keys.of(row).items() if not _is_same(self._sent.get(k), v)}
        if fresh and step >= last and self.run and not self._silent:
            self._sent |= fresh
            self.size += 50 * len(fresh)
            has_files = not all(isinstance(value, float | str) for value in fresh.values())
            submit = self.call if has_files else self._jobs.put  # `call` activates the staging area
            submit(lambda: self.run.log({STEP: step, **fresh}))

    def finish(self, exit_code: int, last: Job = lambda: None) -> bool:
        """End the run after a `last` job, and return whether W&B has taken all of it."""
        if not self.run or self.run.disabled:
            return False
        is_complete = self.call(last)
        return self.call(lambda: self._finish(exit_code)) and is_complete

    def call(self, job: Job) -> bool:
        """Do `job` after the earlier ones, wait for it, and return whether it worked."""
        cache, results = self.folder.absolute() / "wandb" / "cache", []
        if not self._silent:
            with environment(WANDB_CACHE_DIR=str(cache)), self._activate_staging():
                self._jobs.put(lambda: results.append(job()))
                self._jobs.put((done := Event()).set)
                if not done.wait(seconds := TIMEOUT_SECONDS + self.size / 1e6):
                    self._silent, self.error = True, self.error or f"no answer for {seconds:.0f} s"
        return bool(results)

    def close(self) -> None:
        """Leave the client as it was found. This has its own thread, as the first may be stuck."""
        self._jobs.put(None)
        with environment():
            (closing := Thread(target=self._close, daemon=True)).start()
            closing.join(3)
        # Only an offline log still needs its copies. `sync` makes new ones after a failure.
        if self.staging and (self.mode == "online" or self.staging.is_empty()):
            self.staging.remove()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turn an exception into `error`."""
        try:
            yield
        except Exception as error:
            self.error = self.error or f"{type(error).__name__}: {error}"

    def _create_staging_area(self, run_id: str) -> None:
        self.staging = StagingArea(self.folder, run_id.partition("-")[0])
        # An offline log's copies go where the user has asked for them to last.
        if self.mode == "online" or "WANDB_DATA_DIR" not in os.environ:
            self._activate_staging = self.staging.activate
        if self._is_global_run:  # for the tables and artifacts that callbacks log directly
            self._undo.enter_context(self._activate_staging())

    def _finish(self, exit_code: int) -> None:
        log_path = Path(self.run.settings.log_internal)
        self.run.finish(exit_code)
        if self.mode == "online" and (upload_error := read_upload_error(log_path)):
            raise ConnectionError(upload_error)

    def _work(self) -> None:
        while job := self._jobs.get():
            with self.guard():
                job()

    def _open(self, trial: bool, options: dict[str, Any]) -> None:
        import wandb

        with self.guard():
            self.mode = self.mode or find_mode()
            if self.mode == "online":
                try:
                    self._init(trial, options | {"resume": "allow"})
                    self.url = self.url or self.run.url
                except wandb.Error as error:
                    self.mode, self.error = "offline", f"it went on offline after: {error}"
            if self.mode == "offline":
                self._init(trial, options)
        if self.run is None and wandb.run is None:  # so that a callback's `wandb.log` is harmless
            self.run = wandb.init(mode="disabled")

    def _init(self, trial: bool, options: dict[str, Any]) -> None:
        import wandb

        # Artifacts consult the global mode, and in a sweep the client would ignore our id.
        session, sweep = wandb.setup(), () if trial else ("sweep_id", "sweep_param_path")
        for name, value in {"mode": self.mode, "resume": None, **dict.fromkeys(sweep)}.items():
            self._undo.callback(setattr, session.settings, name, getattr(session.settings, name))
            setattr(session.settings, name, value)
        # If the user has a run open, `wandb.run` and `wandb.log` stay theirs.
        self._is_global_run = not (wandb.run or session.most_recent_active_run)
        reinit = "return_previous" if self._is_global_run else "create_new"
        self.run = wandb.init(reinit=reinit, **options)  # type: ignore[arg-type]
        log_row = self.run.log

        @self.guard()  # for the user's callbacks too
        def log_with_step(data: dict[str, object], *args: object, **kwargs: object) -> None:
            # In a resumed run, the client would fill in 0 for a row that has no update number.
            step = {STEP: self._sent[STEP]} if STEP in self._sent else {}
            log_row(step | data, *args, **kwargs)
            remove_table_drafts(data.values())

        self.run.log = log_with_step
        wandb.log = self.run.log if self._is_global_run else wandb.log
        self.run.define_metric(STEP, hidden=True)
        self.run.define_metric("*", step_metric=STEP)
        if self.run.resumed:
            try:
                self._sent = fetch_last_values(self.run, STEP)
            except Exception as error:  # any row could now be a duplicate, or follow a gap
                self.run.finish(1)
                raise wandb.Error(f"the run's history could not be read ({error})") from error

    def _close(self) -> None:
        with suppress(Exception, SystemExit):  # which a service that has died causes
            import wandb

            self._undo.close()
            if self.run and wandb.run is self.run:  # it was not finished, so displace it
                wandb.init(mode="disabled").finish()
            if self._owns_service and wandb.setup().most_recent_active_run in (None, self.run):
                sys.exit, sys.excepthook = self._hooks
                wandb.teardown()
