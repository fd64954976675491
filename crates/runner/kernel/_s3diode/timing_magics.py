"""The magics that measure code: `%time`, `%timeit` and `%prun`, each also for a whole cell."""

from __future__ import annotations

import resource
import time

from . import cells
from .calls import Call, UsageError

DEFAULT_RUNS = 7
DEFAULT_PROFILE_LINES = 25


class TimeitResult:
    """The value of `%timeit -o`. Its times are seconds for one loop."""

    def __init__(self, loops: int, all_runs: list[float]) -> None:
        self.loops = loops
        self.repeat = len(all_runs)
        self.all_runs = all_runs
        self.timings = [seconds / loops for seconds in all_runs]
        self.best = min(self.timings)
        self.worst = max(self.timings)
        self.average = sum(self.timings) / self.repeat
        variance = sum((seconds - self.average) ** 2 for seconds in self.timings) / self.repeat
        self.stdev = variance**0.5

    def __repr__(self) -> str:
        runs = "1 run" if self.repeat == 1 else f"{self.repeat} runs"
        loops = "1 loop" if self.loops == 1 else f"{self.loops:,} loops"
        spread = f"{duration(self.average)} ± {duration(self.stdev)}"
        return f"{spread} per loop (mean ± std. dev. of {runs}, {loops} each)"


def time_once(call: Call) -> object:
    before = resource.getrusage(resource.RUSAGE_SELF)
    start = time.perf_counter()
    value = call.evaluate()
    wall = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_SELF)
    user = after.ru_utime - before.ru_utime
    system = after.ru_stime - before.ru_stime
    print(f"CPU times: user {duration(user)}, sys: {duration(system)}, total: {duration(user + system)}")
    print(f"Wall time: {duration(wall)}")
    return value


def time_repeatedly(call: Call) -> TimeitResult | None:
    import timeit

    options = call.take_options(flags="qotc", with_value="nrp")
    loops = count_of(options, "n", default=0)
    runs = count_of(options, "r", default=DEFAULT_RUNS)
    statement = call.line
    setup = ""
    if call.is_cell_magic:
        statement = call.body
        setup = call.line
    timer = timeit.Timer(cells.as_python(statement), setup or "pass", globals=dict(call.variables))
    if loops == 0:
        loops, _ = timer.autorange()
    result = TimeitResult(loops, timer.repeat(runs, loops))
    if "q" not in options:
        print(result)
    if "o" in options:
        return result
    return None


def profile(call: Call) -> None:
    import cProfile
    import pstats

    options = call.take_options(flags="q", with_value="ls")
    lines = count_of(options, "l", default=DEFAULT_PROFILE_LINES)
    with cProfile.Profile() as profiler:
        call.evaluate()
    if "q" not in options:
        pstats.Stats(profiler).strip_dirs().sort_stats(options.get("s", "time")).print_stats(lines)


def count_of(options: dict[str, str], name: str, default: int) -> int:
    if name not in options:
        return default
    if not options[name].isdecimal() or int(options[name]) == 0:
        raise UsageError(f"-{name} takes a number above 0, and not {options[name]}")
    return int(options[name])


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{seconds // 60:.0f}min {seconds % 60:.0f}s"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
