"""The flags that the recorded examples share: the job's size, and the faults to put in."""

import argparse
import os

LAYERS = 4


def parse_arguments(description):
    """The job as this rank sees it: a fault that is not this rank's is zero."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", help="where the recorder writes")
    add("--trace", action="store_true", help="write a profiler's trace there instead")
    add("--steps", type=int, default=30)
    add("--width", type=int, default=256, help="of each layer; 256 makes 1 MB of gradient")
    add("--batch", type=int, default=4096, help="samples a rank")
    add("--faulty-ranks", type=int, nargs="+", default=[1], metavar="RANK")
    add("--slow-compute", type=float, default=0, metavar="SECONDS", help="added to their compute")
    add("--slow-loader", type=float, default=0, metavar="SECONDS", help="added to their loading")
    add("--uneven", type=float, default=0, metavar="SHARE", help="more samples; others get fewer")
    job = parser.parse_args()
    job.rank, job.world_size = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    faulty = job.rank in job.faulty_ranks
    job.samples = round(job.batch * (1 + job.uneven if faulty else 1 - job.uneven))
    if not faulty:
        job.slow_compute = job.slow_loader = 0
    return job


def pin_to_a_core(rank):
    """Keep ranks that share a host from contending for a core, where the system allows it."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[rank % len(cores)]})
