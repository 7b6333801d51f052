"""The kinds of job that the prior is a mixture of. Each is also one start for the optimiser."""

from typing import Literal, NamedTuple

from jaxscale.fitting.scaling.coordinates import NAMES


class Kind(NamedTuple):
    """One regime.

    Attributes:
        chance: its prior probability. For `USUAL` regimes this is where learning starts.
            It is scaled by the chance that the knee lies where the regime has it.
        noise: the scatter of a run that is all compute.
        walk: how far such a run drifts from the model in one doubling of the devices.
        shifts: added to the learned mean of some coordinates.
        terms: the coordinates that are switched on.
        knee: `ahead` of the runs, `begun` in the network, or begun in shared `storage`.
    """

    chance: float
    noise: float
    walk: float
    shifts: tuple[tuple[str, float], ...] = ()
    terms: tuple[str, ...] = NAMES
    knee: Literal["ahead", "begun", "storage"] = "ahead"


# Against RDMA, TCP over Ethernet has a tenth of the speed, far more latency, and one card a node.
_ETHERNET = (
    ("inter_node_time", 2.7),
    ("latency", 3.0),
    ("node_latency", 1.8),
    ("congestion", 0.2),
    ("fabric_knee", 0.5),
    ("shard_knee", 0.5),
    ("card_scaling", -0.4),
)
USUAL = (Kind(0.5, 0.007, 0.007), Kind(0.35, 0.025, 0.02), Kind(0.11, 0.02, 0.01, _ETHERNET))

# A job whose knee has begun. `knees.split_prior` gives the chance of that.
BEGUN = Kind(1.0, 0.012, 0.01, knee="begun")
# All nodes wait for one file system. A job that reads tokens reads far less, and seldom does.
STORAGE, STORAGE_ODDS_FOR_TOKENS = Kind(0.02, 0.006, 0.004, knee="storage"), 0.1

# A smooth job that slows for good at one size, as where it outgrows a switch.
CLIFF, CLIFF_HEIGHT = Kind(0.002, 0.004, 0.008), 0.25

# Published series are seldom broken, so these are not learned. People who ask for help often are.
BROKEN = (
    Kind(0.02, 0.1, 0.04),
    CLIFF,
    Kind(0.035, 0.006, 0.004, (*_ETHERNET[1:], ("inter_node_time", 4.6))),
    Kind(0.015, 0.006, 0.004, (("intra_node_time", 3.5), ("inter_node_time", 3.0))),
    Kind(0.025, 0.006, 0.004, (("loader_time", 2.5),)),
)

# With most terms off, a table that follows a textbook law is recognised as one.
_BARE_RING = ("fixed_time", "intra_node_time", "inter_node_time", "latency")
_RING = (*_BARE_RING, "overlap")
_AMDAHL = ("fixed_time", "latency")
TEXTBOOK = (
    Kind(0.008, 1e-4, 1e-5, terms=_RING),
    Kind(0.004, 1e-4, 1e-5, terms=_BARE_RING),
    Kind(0.004, 1e-4, 1e-5, (("hierarchy", 80.0),), _RING),
    Kind(0.003, 1e-4, 1e-5, (("latency", 5.0),), _AMDAHL),
    Kind(0.003, 0.004, 0.001, (("latency", 5.0),), _AMDAHL),
)

# A plain ring whose overlap ends in a sharper corner than the law's, which then misses it a little.
PLAIN_RING = Kind(0.002, 0.006, 0.001, terms=(*_RING, "tail"))

LEARNED = (*USUAL, BEGUN)
KINDS = (*LEARNED, STORAGE, *BROKEN, *TEXTBOOK, PLAIN_RING)
