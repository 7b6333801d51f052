"""Files from `jaxscale.Recorder`, as one row a run and one row a rank."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.errors import InputError
from jaxscale.core.tables import NOISY_SECONDS, Measurements, PaceChange
from jaxscale.core.units import MAX_DEVICES, plural
from jaxscale.readers.change_points import find_shift
from jaxscale.readers.ranks import Rank, rank_table
from jaxscale.readers.recorded_files import FORMAT, Header, group_runs, read_header, read_steps

# Steps read from one run, over all its ranks; but never fewer than LEAST_READ from a rank.
MAX_RECORDS = 1_000_000
LEAST_READ = 100
FEW_STEPS = 10
# A stall takes this many times the median step, and stalls are rarer than this share of steps.
STALL_FACTOR = 3.0
STALL_RARITY = 0.1
# A pace that a run keeps for only seconds may be its host's noise. It counts if it holds for this
# many steps, and if jitter is under this share of the change.
NOISY_STEPS, NOISY_JITTER = 15, 0.25


def claims(head: bytes) -> bool:
    """Whether a file that starts with `head` came from the recorder."""
    first_line = head.partition(b"\n")[0]
    return re.search(rb'"format"\s*:\s*"jaxscale\.steps"', first_line) is not None


def read_recorded(paths: list[Path]) -> Measurements:
    """Read the files of any number of runs. A run that is too short is left out with a warning."""
    unique = {path.resolve(): path for path in map(Path, paths)}.values()
    groups = group_runs([read_header(path) for path in unique])
    runs, ranks, changes = [], [], []
    files: list[dict[str, object]] = []
    warnings: list[str] = []
    for source, headers in zip(_sources(groups), groups, strict=True):
        steps = _aligned_steps(source, headers, warnings)
        if steps.shape[2] < 2 or not steps[0, :, 1:].any():
            warnings.append(
                f"{source}: no step was timed after the first, which is warm-up, so this run is "
                "left out. Record 30 steps or more."
            )
            continue
        kept, stall_share = _steady(steps)
        if kept.sum() < FEW_STEPS:
            warnings.append(
                f"{source}: only {plural(kept.sum(), 'steady step')}, so its figures are rough. "
                "Record 30 steps or more."
            )
        members = [Rank(header.rank, header.host, header.devices) for header in headers]
        describe = partial(rank_table, members, headers[0].world_size)
        kept, change = _at_one_pace(source, steps, kept, describe)
        changes += [change] if change else []
        table = describe(steps[:, :, kept]).assign(source=source)
        run = _run_row(source, headers, table, steps[0][:, kept].mean(axis=0))
        runs.append(run | {"stall_share": stall_share, "source": source})
        ranks.append(table)
        files.extend(_account(header, kept) for header in headers)
    if not runs:
        raise InputError(warnings[-1] if warnings else "No recorded file was given. Name one.")
    return Measurements(
        runs=pd.DataFrame(runs).dropna(axis="columns", how="all"),
        ranks=pd.concat(ranks, ignore_index=True),
        files=tuple(files),
        warnings=tuple(warnings),
        changes=tuple(changes),
    )


def _sources(groups: list[list[Header]]) -> list[str]:
    """A name for each run: its folder, or its first file where runs share a folder."""
    firsts = [headers[0].path for headers in groups]
    runs_in = Counter(path.parent for path in firsts)
    return [str(p.parent if runs_in[p.parent] == 1 and p.parent.name else p) for p in firsts]


def _aligned_steps(source: str, headers: list[Header], warnings: list[str]) -> np.ndarray:
    """The steps that every rank recorded, as (fields, ranks, steps)."""
    world_size = headers[0].world_size
    if len(headers) < world_size:
        warnings.append(
            f"{source}: has the files of {len(headers):,} of {world_size:,} ranks, so waiting for "
            "a slow rank cannot be told from communication. Copy every host's files here."
        )
    most = max(MAX_RECORDS // len(headers), LEAST_READ)
    each = [read_steps(header.path, most) for header in headers]
    shortest, longest = min(map(len, each)), max(map(len, each))
    if shortest == most:
        warnings.append(f"{source}: only the first {most:,} steps of each rank were read.")
    elif longest > 1.1 * shortest + 2:
        warnings.append(
            f"{source}: one rank has {plural(shortest, 'step')} and another {longest:,}. Only "
            "those that all ranks have are used. Check that the files are whole and of one run."
        )
    return np.stack([steps[:shortest].T for steps in each], axis=1)


def _steady(steps: np.ndarray) -> tuple[np.ndarray, float]:
    """Which steps are neither warm-up nor stalls, and the stalls' share of the time.

    A long wait for data is no stall: a loader that cannot keep up often delivers in bursts.
    """
    times = steps[0].mean(axis=0)
    busy = times - np.nan_to_num(steps[2]).max(axis=0)
    late = busy[len(busy) // 2 :]
    settled = busy[1:] <= max(1.1 * np.median(late), np.quantile(late, 0.75))
    warm = np.arange(len(times)) > np.argmax(settled)
    usual = np.median(times[warm])
    stalls = warm & (busy > STALL_FACTOR * usual)
    if stalls.sum() > STALL_RARITY * warm.sum():
        return warm, 0.0
    return warm & ~stalls, float(np.sum(times[stalls] - usual) / times[warm].sum())


def _timers(ranks: pd.DataFrame) -> dict[str, float]:
    """A mean step and its parts. The wait for data includes that for a rank which has it."""
    mean = ranks.mean(numeric_only=True).rename({"wait_time": "straggler_time"})
    if ranks["data_time"].notna().all():
        mean["data_time"] = ranks["data_cost"].sum()
    return dict(mean[["step_time", "data_time", "sync_time", "straggler_time"]].dropna())


def _at_one_pace(
    source: str, steps: np.ndarray, kept: np.ndarray, describe: Callable[[np.ndarray], pd.DataFrame]
) -> tuple[np.ndarray, PaceChange | None]:
    """The steps that give the run's pace, and any change of pace that outlasts a host's noise."""
    index = np.flatnonzero(kept)
    times = steps[0][:, index].mean(axis=0)
    if not times.all() or (shift := find_shift(times)) is None:
        return kept, None
    phases = shift.before, shift.after, shift.taken
    tables = [describe(steps[:, :, index[phase]]) for phase in phases]
    if min(times[phase].sum() for phase in phases) < NOISY_SECONDS:
        size = abs(tables[1]["step_time"].mean() - tables[0]["step_time"].mean())
        jitter = max(np.sum(table.get("jitter_cost", 0)) for table in tables)
        is_brief = min(len(times[phase]) for phase in phases) < NOISY_STEPS
        if is_brief or shift.kind == "passing" or jitter > NOISY_JITTER * size:
            return kept, None
    before, after, taken = map(_timers, tables)
    change = PaceChange(source, shift.kind, int(index[shift.start]), None, before, after, taken)
    return np.isin(np.arange(len(kept)), index[shift.taken]), change


def _run_row(
    source: str, headers: list[Header], ranks: pd.DataFrame, step_times: np.ndarray
) -> dict[str, Any]:
    first, mean = headers[0], ranks.mean(numeric_only=True)
    devices = round(mean["devices"] * first.world_size)
    hosts = {header.host for header in headers}
    counted = len(headers) == first.world_size and None not in hosts
    nodes = first.nodes or (len(hosts) if counted else None)
    if not (nodes or 1) <= devices <= MAX_DEVICES:
        raise InputError(
            f"{source}: {plural(devices, 'device')} on {plural(nodes or 1, 'node')} cannot be. "
            "Correct `devices` and `nodes` where the Recorder is made."
        )
    step_time, global_batch = step_times.mean(), mean["samples"] * first.world_size
    return {
        "devices": devices,
        "nodes": nodes,
        "throughput": global_batch / step_time,
        "unit": None if np.isnan(global_batch) else "samples/s",
        "step_time": step_time,
        "batch_per_device": global_batch / devices / first.accumulation,
        "accumulation": first.accumulation,
        "global_batch": global_batch,
        "gradient_bytes": first.gradient_bytes,
        "overlap": first.overlap,
        "sync_time": mean["sync_time"],
        "straggler_time": mean["wait_time"],
        "data_time": mean["data_time"],
        "spread": step_times.std() / step_time,
        "steady_steps": len(step_times),
        "emulated": any(header.emulated for header in headers),
    }


def _account(header: Header, kept: np.ndarray) -> dict[str, Any]:
    place = f"rank {header.rank} of {header.world_size}, {plural(header.devices, 'device')}"
    steps = f"{kept.sum():,} steady of {plural(len(kept), 'step')}"
    facts = [{"name": "recorded", "value": v, "line": None, "how": ""} for v in (place, steps)]
    path = str(header.path)
    return {"path": path, "source": path, "format": FORMAT, "understood": facts}
