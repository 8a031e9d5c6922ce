"""Certificates above the plane, on all cores.

    python benchmarks/certificates.py sizes [SEED]   the time to certify, at three sizes
    python benchmarks/certificates.py gaps           the gap reached in 20 s, against d and n
    python benchmarks/certificates.py conic          beside the conic program over all patterns
    python benchmarks/certificates.py table FILE     a standardised table at λ = 0.02, in 120 s

The data are Gaussian inputs, labelled by a random network of four neurons, with noise of 0.2.
Compiling is not timed.
"""

import sys
import time
from pathlib import Path

import lightning_perceptra as lp

DECAY = 2e-3


def sample(dim, n, seed=0):
    return lp.TeacherStudent(dim, teacher_seed=seed, n=n, noise=0.2, seed=seed).train


def timed(x, y, seconds, decay=DECAY):
    lp.solve(x[:20], y[:20], decay / 100, time_limit=0.01)
    began = time.perf_counter()
    solution = lp.solve(x, y, decay, time_limit=seconds)
    return solution, time.perf_counter() - began


def sizes(seed="0"):
    for dim, n, seconds in ((3, 2000, 30), (4, 300, 60), (5, 100, 120)):
        runs = [timed(*sample(dim, n, int(seed) + k), seconds) for k in range(3)]
        cells = (f"{time:.1f} s (gap {solution.gap:.0e})" for solution, time in runs)
        print(f"d = {dim}, n = {n}:", ", ".join(cells), flush=True)


def gaps():
    counts = 30, 100, 300, 2000
    print("| d |", " | ".join(f"n = {n:,}" for n in counts), "|\n" + "|---" * 5 + "|")
    for dim in (3, 4, 5, 6, 8, 11):
        runs = (timed(*sample(dim, n), 20) for n in counts)
        cells = (f"{time:.1f} s" if s.certified else f"{100 * s.gap:.2g}%" for s, time in runs)
        print(f"| {dim} |", " | ".join(cells), "|", flush=True)


def conic():
    """In three dimensions. The program's time includes listing the patterns."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from conic import conic_optimum

    for n in (8, 12, 16, 20):  # At 24, the program ran out of memory.
        (solution, ours), began = timed(*sample(3, n), None), time.perf_counter()
        objective, theirs = conic_optimum(*sample(3, n), DECAY), time.perf_counter() - began
        error = objective / solution.objective - 1
        print(
            f"n = {n}: {ours:.2f} s against {theirs:.1f} s; they differ by {error:.0e}", flush=True
        )


def table(path):
    solution, seconds = timed(*lp.Table(path, standardize=True).train, 120, 0.02)
    print(f"objective {solution.objective:.8g}, gap {solution.gap:.1e}, {seconds:.0f} s")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (sizes, gaps, conic, table)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        raise SystemExit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
