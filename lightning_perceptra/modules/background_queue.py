"""A queue of jobs that run concurrently with training, and whose results are delivered in order."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

# At either limit on the pending jobs, `collect_results` blocks until the oldest has finished.
MAX_JOBS = 16
MAX_BYTES = 2**30


class _Job(NamedTuple):
    future: Future[Any]
    on_result: Callable[[Any], None]
    byte_count: int


class BackgroundQueue:
    """Runs jobs sequentially on one worker thread, which exists only while jobs are pending.

    Result callbacks run on the thread that calls `collect_results`, in submission order.
    """

    def __init__(self) -> None:
        self._jobs = deque[_Job]()
        self._lock = threading.RLock()
        self._is_collecting = False
        self._executor: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return BackgroundQueue, ()  # a copy has no pending jobs

    def submit_job[T](
        self, compute: Callable[[], T], on_result: Callable[[T], None], byte_count: int
    ) -> None:
        """Schedule `compute`, which holds `byte_count` bytes until `on_result` gets its result."""
        with self._lock:
            if self._executor is None:
                self._executor = ThreadPoolExecutor(1, "perceptra-measure")
            self._jobs.append(_Job(self._executor.submit(compute), on_result, byte_count))

    def collect_results(self, wait_for_all: bool) -> None:
        """Call `on_result` for each finished job, and re-raise the exception of a failed one.

        Args:
            wait_for_all: Whether to block until no job is pending. Otherwise this blocks only
                while the queue is full.
        """
        with self._lock:
            if self._is_collecting:  # a re-entrant call from an `on_result`
                return
            try:
                self._is_collecting = True
                jobs = self._jobs
                while jobs and (wait_for_all or jobs[0].future.done() or self._is_full()):
                    jobs[0].future.exception()  # an interrupted wait must leave the job queued
                    job = jobs.popleft()
                    job.on_result(job.future.result())
            finally:
                self._is_collecting = False
                if self._executor and not self._jobs:
                    self._executor.shutdown()
                    self._executor = None

    def _is_full(self) -> bool:
        pending_bytes = sum(job.byte_count for job in self._jobs)
        return len(self._jobs) >= MAX_JOBS or pending_bytes > MAX_BYTES
