"""Expands kernel rows into device sources, host tables and manifests, and compiles the device sources."""
