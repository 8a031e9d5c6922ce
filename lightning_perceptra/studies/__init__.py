"""Questions turned into runs, statistics, verdicts and a report."""
