"""Claims with a criterion stated in advance, and their verdicts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from lightning_perceptra.configured import short_repr
from lightning_perceptra.errors import (
    PerceptraError,
    check_choice,
    check_flag,
    check_mapping,
    check_number,
)
from lightning_perceptra.io.files import short
from lightning_perceptra.io.presets import Config
from lightning_perceptra.metrics.columns import in_words
from lightning_perceptra.modules.sweeps import as_cell, group_name
from lightning_perceptra.studies.statistics import median_interval, seeds_needed, slope


def select(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with these values in these columns. A list allows any of its values."""
    keep = np.ones(len(table), bool)
    for name, expected in where.items():
        column, allowed = table[check_choice("column", name, table)], np.zeros(len(table), bool)
        for value in map(as_cell, expected if isinstance(expected, list | tuple) else [expected]):
            same = column.isna() if value is None else (column == value) | (column == str(value))
            if not same.any():
                check_choice(name, repr(value), map(short, column.dropna().unique()[:30]))
            allowed |= same.to_numpy()
        keep &= allowed
    if not keep.any():
        raise PerceptraError(f"No row has all of {dict(where)}: loosen the selection.")
    return table[keep]


def with_status(results: pd.DataFrame, limits: Mapping[str, float]) -> pd.DataFrame:
    """`results` with `diverged`, `finished`, and in `unfinished` the reason if it is not."""

    def reason(row: Any) -> str | None:
        if row["status"] != "ok":
            return "diverged"
        if not row["weight_decay"] or row["decoupled"]:
            fitted = abs(row["train_loss"]) <= limits["loss"] * row["constant_loss"]
            return None if fitted else f"train_loss above {limits['loss']:g} of a constant's"
        known = [k for k in ("optimality_gap", "stationarity") if pd.notna(row.get(k))]
        if any(row[name] <= limits[name] for name in known):
            return None
        return " and ".join(f"{name} above {limits[name]:g}" for name in known) or "not measured"

    reasons = pd.Series(list(map(reason, results.to_dict("records"))), dtype=object)
    status = {"diverged": results["status"] == "diverged", "finished": reasons.isna()}
    return results.assign(
        stationarity=results.get("stationarity", np.nan), **status, unfinished=reasons
    )


@dataclass(frozen=True)
class Claim:
    """That in each selected group the median over seeds of a quantity is within bounds.

    Attributes:
        claim: The statement, in words.
        metric: A column, or arithmetic on columns.
        below: The upper bound.
        above: The lower bound.
        where: The selection.
        versus: Changes to `where` that select the other half of each pair.
        compare: What a pair gives: its difference, or its ratio.
        rate: A column. The quantity is then the exponent of the metric in it.
        every: The bounds hold for every value, and not only for the median.
        needs_finished: The value of a member whose training is unfinished is unknown.
        table: A computed table, in place of the trained members.
        source: Who makes the claim, such as "Cohen et al. (2021)". With none it is your own.
        meaning: The metric in words, for the verdict's reason.
        headline: Its verdict opens the report.
    """

    claim: str = ""
    metric: str = ""
    below: float | None = None
    above: float | None = None
    where: Config = field(default_factory=dict)
    versus: Config = field(default_factory=dict)
    compare: str = "difference"
    rate: str | None = None
    every: bool = False
    needs_finished: bool = True
    table: str | None = None
    source: str | None = None
    meaning: str | None = None
    headline: bool = False

    def __repr__(self) -> str:
        return short_repr(self, {name: value for name, value in vars(self).items() if value != {}})

    @classmethod
    def read(cls, spec: Any) -> "Claim":
        return cls(**check_mapping("a claim", spec, [setting.name for setting in fields(cls)]))

    def __post_init__(self) -> None:
        stated = all(text and isinstance(text, str) for text in (self.claim, self.metric))
        if not stated or (self.below is None and self.above is None):
            raise PerceptraError(f"Claim {self.claim!r} needs claim, metric, and below or above.")
        for name in ("below", "above"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))
        if self.bounds[0] >= self.bounds[1]:
            raise PerceptraError(f"Claim {self.claim!r} can never hold: swap above and below.")
        check_mapping("where", self.where), check_mapping("versus", self.versus)
        check_choice("comparison", self.compare, ("difference", "ratio"))
        if self.compare == "ratio" and not self.versus:
            raise PerceptraError(f"Claim {self.claim!r} compares with nothing: add versus.")
        for name in ("every", "needs_finished", "headline"):
            check_flag(f"In {self.claim!r}, {name}", getattr(self, name))
        for name in ("source", "meaning"):
            if not isinstance(getattr(self, name), str | None):
                raise PerceptraError(f"In {self.claim!r}, {name} is not text: name it in words.")

    @property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.above is None else self.above
        return low, math.inf if self.below is None else self.below

    @property
    def quantity(self) -> str:
        """What is judged, in words."""
        text = self.meaning or in_words(self.metric)
        if self.versus:
            text = f"{self.compare} {'of' if self.compare == 'ratio' else 'in'} the {text}"
            text += (
                f" {'to' if self.compare == 'ratio' else 'from'} that with {_words(self.versus)}"
            )
        return f"exponent in {self.rate} of the {text}" if self.rate else text

    @property
    def _wanted(self) -> str:
        ends = {"above": self.above, "below": self.below}
        return " and ".join(f"{word} {end:.12g}" for word, end in ends.items() if end is not None)

    def criterion(self, confidence: float) -> str:
        what = "every value" if self.every else f"the {100 * confidence:g}% interval for the median"
        text = f"the paired {self.compare} of {self.metric}" if self.versus else self.metric
        text = f"the exponent of {text} in {self.rate}" if self.rate else text
        where = f" with {_words(self.where)}" if self.where else ""
        versus = f" against {_words(self.versus)}" if self.versus else ""
        return f"In each group{where}, {what} of {text}{versus} lies {self._wanted}."

    def judge(self, table: pd.DataFrame, factors: Sequence[str], confidence: float = 0.9) -> Config:
        """The verdict and its evidence. `factors` are the columns that tell groups apart."""
        try:
            groups = [
                self._evaluate_group(*group, confidence) for group in self._groups(table, factors)
            ]
        except PerceptraError as error:
            raise PerceptraError(f"In the claim {self.claim!r}: {error}") from error
        found = {group["verdict"] for group in groups}
        verdict = next(v for v in ("fails", "inconclusive", "holds") if v in found)
        head = {"claim": self.claim, "source": self.source, "headline": self.headline}
        head |= {"verdict": verdict, "reason": self._reason(verdict, groups)}
        bounds = {"quantity": self.quantity, "above": self.above, "below": self.below}
        return head | {"criterion": self.criterion(confidence), **bounds, "evidence": groups}

    def _reason(self, verdict: str, groups: Sequence[Config]) -> str:
        """The quantity, its interval in the groups that decide the verdict, and its bounds."""
        own = [group for group in groups if group["verdict"] == verdict]
        if self.every:
            known = [v for g in own for v, ok in zip(g["values"], g["trusted"], strict=True) if ok]
            text, low, high = "The", min(known, default=-math.inf), max(known, default=math.inf)
        else:
            text, low, high = "The median", min(g["low"] for g in own), max(g["high"] for g in own)
        text += f" {self.quantity} {_span(low, high, self.bounds)}"
        if len(own) == len(groups) > 1:
            text += " in both groups" if len(groups) == 2 else f" in all {len(groups)} groups"
        elif len(own) < len(groups):
            more = f" and {len(own) - 2} more" * (len(own) > 2)
            text += f" for {'; '.join(g['group'] for g in own[:2])}{more}"
            text += f" ({len(own)} of {len(groups)} groups)"
        text += f"; the claim needs it {self._wanted}"
        causes = list(dict.fromkeys(g["cause"] for g in own if g["cause"]))
        return text + f": {'; '.join(causes[:3])}" * bool(causes)

    def _values(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` with the metric in _value, and in _why the reason if it cannot be trusted."""
        if self.metric.isidentifier():
            check_choice("metric", self.metric, rows)
        try:
            named = self.metric in rows
            value = rows[self.metric] if named else rows.eval(self.metric, engine="python")
            value = value.astype(float)
        except Exception as error:  # pandas raises many kinds
            raise PerceptraError(
                f"{self.metric!r} is not a number for each row ({error}): use numeric columns."
            ) from error
        why = pd.Series("", rows.index, dtype=object).mask(value.isna(), f"no {self.metric}")
        if "unfinished" in rows and self.metric not in ("diverged", "finished"):
            if self.needs_finished:
                why = why.mask(~rows["finished"], "unfinished: " + rows["unfinished"].astype(str))
            why = why.mask(rows["diverged"], "diverged")
        return rows.assign(_value=value, _why=why)

    def _paired(self, table: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
        rows = self._values(select(table, self.where))
        if not self.versus:
            return rows
        others = self._values(select(table, self.where | self.versus))
        if len(rows.index.intersection(others.index)):
            raise PerceptraError(f"where and versus overlap: set {_words(self.versus)} apart.")
        shared = [f for f in factors if set(map(str, rows[f])) == set(map(str, others[f]))]
        keys = list(dict.fromkeys([*shared, "seed", *([self.rate] if self.rate else [])]))
        if others.duplicated(keys).any():
            raise PerceptraError("versus gives a member several partners: name more columns in it.")
        partners = rows[keys].merge(others[[*keys, "_value", "_why"]], "left", keys)
        if partners["_why"].isna().any():
            raise PerceptraError("versus leaves a member alone: give both sides the same seeds.")
        partners.index = rows.index
        operation = np.subtract if self.compare == "difference" else np.divide
        with np.errstate(all="ignore"):
            value = operation(rows["_value"], partners["_value"])
        theirs = partners["_why"].mask(
            partners["_why"] != "", f"partners ({_words(self.versus)}) " + partners["_why"]
        )
        return rows.assign(_value=value, _why=rows["_why"].mask(rows["_why"] == "", theirs))

    def _groups(
        self, table: pd.DataFrame, factors: Sequence[str]
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each group's name, and its seed, _value and _why."""
        if self.rate is not None:
            check_choice("column", self.rate, table)
        rows = self._paired(table, factors)
        # A selection may also pick among the several rows that one call of a table returns.
        kept = list(dict.fromkeys([*factors, *(k for k, v in self.where.items() if self.table)]))
        if self.rate is not None:
            moves = [f for f in kept if (rows.groupby(f)[self.rate].nunique() == 1).all()]
            kept = [f for f in kept if f not in moves or rows[f].nunique() == 1]
        labels = rows[kept].to_dict("records") if kept else [{}] * len(rows)
        names = [group_name({k: v for k, v in row.items() if pd.notna(v)}) for row in labels]
        for name, group in rows.groupby(np.array(names), sort=False):
            if self.rate is not None:
                group = pd.DataFrame([self._slope(own) for _, own in group.groupby("seed")])
            if not self.every and group["seed"].duplicated().any():
                raise PerceptraError(f"{name} has several rows a seed: narrow where, or use every.")
            yield str(name), group

    def _slope(self, rows: pd.DataFrame) -> Config:
        x = pd.to_numeric(rows[self.rate], errors="coerce")
        if not rows[self.rate].isna().all() and (x.nunique() < 2 or not (x > 0).all()):
            raise PerceptraError(f"a rate needs two positive values of {self.rate}: sweep it.")
        why = next(filter(None, rows["_why"]), "")
        return {"seed": rows["seed"].iloc[0], "_value": slope(x, rows["_value"]), "_why": why}

    def _evaluate_group(self, name: str, rows: pd.DataFrame, confidence: float) -> Config:
        seen = rows["_value"].to_numpy(float)
        why = rows["_why"].mask((rows["_why"] == "") & np.isnan(seen), "undefined")
        values, (low, high), n = np.where(why == "", seen, np.nan), self.bounds, len(rows)
        met = ~np.isnan(values) & ((values > low) | (self.above is None))
        met &= (values < high) | (self.below is None)
        missed = int((~met & ~np.isnan(values)).sum())
        interval = median_interval(values, confidence)
        if self.every:
            holds, fails = bool(met.all()), missed > 0
        else:
            holds = (self.above is None or interval.low > low) and (
                self.below is None or interval.high < high
            )
            fails = interval.low >= high or interval.high <= low
        causes = []
        if not (holds or fails):
            counts = why[why != ""].value_counts()
            causes = [f"{count} of {n} {cause}" for cause, count in counts.items()]
            if not self.every and n < (needed := seeds_needed(confidence)):
                causes.append(f"{needed} seeds are needed, and there are {n}")
            causes = causes or ["the interval includes the bound"]
        seen_so = f"the median {_span(interval.low, interval.high, self.bounds)}"
        reason = ", ".join(causes) or (
            f"{missed} of {n} values are outside" if self.every else seen_so
        )
        return {
            "group": name,
            "verdict": "holds" if holds else "fails" if fails else "inconclusive",
            "reason": reason,
            "cause": ", ".join(causes),
            **interval._asdict(),
            "count": n,
            "successes": int(met.sum()),
            "diverged": int((why == "diverged").sum()),
            "unfinished": int(why.str.startswith("unfinished").sum()),
            "unknown_partners": int(why.str.startswith("partners").sum()),
            "seeds": rows["seed"].tolist(),
            "values": seen.tolist(),
            "trusted": (why == "").tolist(),
        }


def _span(low: float, high: float, bounds: Sequence[float]) -> str:
    """Such as "lies between 0.9 and 1.249", with the digits that tell an end from a bound."""

    def digits(end: float) -> str:
        texts = (f"{end:.{count}g}" for count in range(3, 18))
        return next(text for text in texts if float(text) not in bounds or float(text) == end)

    if math.isinf(low) and math.isinf(high) and low != high:
        return "is unknown"
    if digits(low) == digits(high):
        return f"is {digits(low)}"
    if math.isinf(low) or math.isinf(high):
        return f"is at most {digits(high)}" if math.isinf(low) else f"is at least {digits(low)}"
    return f"lies between {digits(low)} and {digits(high)}"


def _words(where: Mapping[str, Any]) -> str:
    lists = {k: v if isinstance(v, list | tuple) else [v] for k, v in where.items()}
    return ", ".join(f"{k} = {' or '.join(map(short, values))}" for k, values in lists.items())
