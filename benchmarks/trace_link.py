"""Trace real training across a link of known speed, and see whether `fit` finds it within 15%.

    python benchmarks/trace_link.py --mbit 200 400 --torch-python /path/to/python

Each framework runs twice on each link: as it is, and with one rank made slow. The last column is
what the quick rank's trace gives alone, which must be a lower bound. Needs root and iproute2.
"""

import argparse
import itertools
import sys
import tempfile
import warnings
from pathlib import Path

from shaped_link import ADDRESSES, shaped_link

import jaxscale

EXAMPLES = Path(__file__).absolute().parent.parent / "examples"
JOB = "--trace --steps 12 --width 1024 --batch 128"  # 16.8 MB of gradient
TOLERANCE = 0.15


def record(mbit, python, script, slow, folder):
    job = [python, EXAMPLES / script, folder, *JOB.split(), "--slow-compute", slow]
    shared = ["env", "WORLD_SIZE=2", f"MASTER_ADDR={ADDRESSES[0]}", "MASTER_PORT=29500"]
    with shaped_link(mbit) as link:
        for end in link.run([[*shared, f"RANK={rank}", *job] for rank in (0, 1)]):
            if end.returncode:
                sys.exit(end.stderr)


def fitted(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxscale.JaxscaleWarning)
        return jaxscale.fit(path, devices_per_node=1)  # both ends have one host name


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mbit", type=int, nargs="+", default=[200, 400])
    parser.add_argument("--slow", type=float, default=0.5, help="seconds added to rank 1's step")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--keep", type=Path, help="a folder for the traces; those in it are reused")
    options = parser.parse_args()
    pythons = {"pytorch_ddp.py": options.torch_python, "jax_pmap.py": sys.executable}
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        for mbit, script, slow in itertools.product(options.mbit, pythons, (0, options.slow)):
            name, rate = f"{Path(script).stem}-{mbit}mbit{'-slow' * bool(slow)}", mbit * 1e6 / 8
            folder = (options.keep or Path(scratch)).absolute() / name
            if not folder.exists():
                record(mbit, pythons[script], script, slow, folder)
            fit = fitted(folder)
            found, run = fit.bandwidth.inter_node, fit.measurements.runs.iloc[0]
            alone = min(fitted(rank).bandwidth.inter_node for rank in folder.iterdir())
            passed &= abs(found.value / rate - 1) <= TOLERANCE and alone.status == "lower_bound"
            print(
                f"{name:26} {found.value / 1e6:5.1f} MB/s ({found.status}), off by "
                f"{found.value / rate - 1:+.1%}; {run.straggler_time:.3f} s of waiting in "
                f"{run.step_time:.3f} s; alone {alone.value / 1e6:.1f} MB/s ({alone.status})"
            )
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
