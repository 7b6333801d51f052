"""The type of a field that may hold one number or many."""

from typing import Any, TypeAlias

# A number, NumPy on the host or a tracer inside `jit`, which share no static type.
Array: TypeAlias = Any
