"""Measurements on real devices. They write files that `readers` read."""
