"""What the hardware is rated at."""

from typing import NamedTuple

from jaxscale.core.arrays import Array
from jaxscale.core.catalogue.hardware import catalogue, ratings


class Cluster(NamedTuple):
    """What the hardware is rated at. The defaults are those of nodes with eight H100s.

    Bandwidths are bytes a second in one direction: half of the figure that vendors often print.

    Attributes:
        flops: one device's dense 16-bit peak, in FLOP/s.
        memory: bytes on one device.
        memory_bandwidth: between a device and its memory.
        intra_node_bandwidth: of one device's link inside its fast domain.
        link: of one node's whole network.
        devices_per_node: devices in a full node.
        fast_domain: devices that the fast link joins, such as an NVLink rack or a TPU slice.
            0 means one node.
        fp8_speedup: the 8-bit peak over `flops`; 1 for a device with no such arithmetic.
        fp4_speedup: the same for 4 bits.
        host_bandwidth: of the link between one device and the host's memory.
        torus: the dimensions of the fast link's torus, as TPUs have. 0 means a switch.
        fp32_speedup: the peak for fp32 operands over `flops`: a half with TF32.
    """

    flops: Array = 989e12
    memory: Array = 80.0 * 2**30
    memory_bandwidth: Array = 3.35e12
    intra_node_bandwidth: Array = 450e9
    link: Array = 400e9
    devices_per_node: Array = 8.0
    fast_domain: Array = 0.0
    fp8_speedup: Array = 2.0
    fp4_speedup: Array = 2.0
    host_bandwidth: Array = 63e9
    torus: Array = 0.0
    fp32_speedup: Array = 0.5

    @classmethod
    def load(cls, name: str) -> "Cluster":
        """The ratings of a cloud node of the catalogue, or of a usual node of an accelerator.

        >>> Cluster.load("H200").memory_bandwidth
        4800000000000.0
        """
        return cls(**ratings(catalogue().find(name)))
