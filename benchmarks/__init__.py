"""Benchmarks against peers and stated limits."""
