"""The benchmark behind `anylt bench`. Its method is described in docs/benchmark.md."""
