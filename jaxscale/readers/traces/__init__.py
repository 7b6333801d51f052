"""Profiler traces: `kineto` and `xplane` time each device's steps, and `jobs` makes them runs."""
