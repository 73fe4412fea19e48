"""Measures wall-clock time, CPU time and memory."""

import re
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tests.support.stack import Stack

type Results = dict[str, Any]


def measure_duration_s(function: Callable[..., object], *arguments: object) -> float:
    """Call `function` with `arguments`, and return the elapsed wall-clock time."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def compute_percentiles(durations_s: Iterable[float]) -> Results:
    """Return the median and the 95th percentile of `durations_s`, in milliseconds."""
    p50, p95 = np.percentile(list(durations_s), [50, 95]) * 1000
    return {"p50_ms": p50, "p95_ms": p95}


def compute_medians(rounds: list[Any]) -> Any:
    """Return the median of each value over `rounds`, which are numbers or dicts with the same nested keys."""
    if isinstance(rounds[0], dict):
        return {name: compute_medians([result[name] for result in rounds]) for name in rounds[0]}
    return round(float(statistics.median(rounds)), 3)


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def group_processes(stack: Stack) -> dict[str, list[psutil.Process]]:
    """Return the processes of `stack` by program name. The supervisors are counted under `launcher`."""
    groups = {"launcher": [psutil.Process(stack.process.pid)]}
    for name, pid in sorted(stack.pids.items()):
        if name.endswith("-supervisor"):
            groups["launcher"].append(psutil.Process(pid))
        else:
            groups[name] = list_process_tree(pid)
    return groups


def read_status_mb(process: psutil.Process, field: str) -> float:
    """Return the memory `field` of /proc/PID/status, such as `VmHWM`, in megabytes."""
    (size_kib,) = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(size_kib) * 1024 / 1e6


def _sum_by_program(stack: Stack, read_value: Callable[[psutil.Process], float]) -> dict[str, float]:
    return {name: round(sum(map(read_value, processes)), 3) for name, processes in group_processes(stack).items()}


def read_cpu_s(stack: Stack) -> dict[str, float]:
    """Return the cumulative CPU time of each program, including its exited children."""
    return _sum_by_program(stack, lambda process: sum(process.cpu_times()[:4]))


def read_cpu_delta_s(stack: Stack, initial_cpu_s: dict[str, float]) -> dict[str, float]:
    """Return the CPU time of each program since `read_cpu_s` returned `initial_cpu_s`."""
    return {name: cpu_s - initial_cpu_s[name] for name, cpu_s in read_cpu_s(stack).items()}


def read_pss_mb(stack: Stack) -> dict[str, float]:
    """Return the proportional set size of each program, which is additive although processes share libraries."""
    return _sum_by_program(stack, lambda process: process.memory_full_info().pss / 1e6)


def reset_peak_rss(stack: Stack) -> None:
    """Reset the kernel's peak resident set size of every process in `stack`."""
    for process in stack.list_all_processes():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def read_peak_rss_mb(stack: Stack) -> dict[str, float]:
    """Return the sum of the peak resident set sizes of each program's processes since `reset_peak_rss`."""
    return _sum_by_program(stack, lambda process: read_status_mb(process, "VmHWM"))
