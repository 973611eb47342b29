"""Timing helpers, and the report that compares each measurement with its target."""

import gc
import statistics
import time

import numpy as np
import torch


def read_clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_time(function, repeats=1):
    """Return the median duration in seconds of `repeats` calls to `function`, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = read_clock()
        result = function()
        seconds.append(read_clock() - start)
    return statistics.median(seconds), result


def find_fastest_setting(label, function, settings):
    """Return the setting at which `function` is fastest, after one warm-up call with the first setting."""
    function(settings[0])
    seconds = {}
    for setting in settings:
        try:
            seconds[setting] = measure_time(lambda setting=setting: function(setting))[0]
        except torch.OutOfMemoryError:
            seconds[setting] = np.inf
        gc.collect()
    print(
        f"    {label}, trial seconds: " + ", ".join(f"{k}: {v:.3g}" for k, v in seconds.items()), flush=True
    )
    return min(seconds, key=seconds.get)


def compute_relative_error(values, reference):
    values, reference = (np.concatenate([np.ravel(part) for part in parts]) for parts in (values, reference))
    return float(np.linalg.norm(values - reference) / np.linalg.norm(reference))


def require_agreement(label, values, reference, tolerance):
    """Exit unless the baseline's results match the engine's, because only then are timings comparable."""
    error = compute_relative_error(values, reference)
    if not error <= tolerance:
        raise SystemExit(f"{label} differs from the engine by a relative {error:.2g}.")


class Report:
    def __init__(self):
        self.targets = []

    def print_note(self, text):
        print(text, flush=True)

    def require_at_least(self, name, measured, target):
        self.add_result(measured / target, f"{name}: {measured:.3g}, target at least {target:g}")

    def require_at_most(self, name, measured, target):
        self.add_result(target / measured, f"{name}: {measured:.3g}, target at most {target:g}")

    def skip_target(self, name, reason):
        self.add_result(0.0, f"{name}: not measured, because {reason}")

    def add_result(self, ratio, text):
        self.targets.append((ratio, text))
        self.print_note(f"  {text}")

    def print_summary(self):
        """Print every target and the worst ratio. Return whether all targets are met."""
        print()
        for ratio, text in self.targets:
            print(f"{'met   ' if ratio >= 1 else 'MISSED'} {ratio:5.2f}  {text}")
        min_ratio = min(ratio for ratio, _ in self.targets)
        print(f"worst ratio {min_ratio:.3f}")
        return min_ratio >= 1
