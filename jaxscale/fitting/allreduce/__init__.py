"""The cost of collective operations, fitted to sweeps of message size."""
