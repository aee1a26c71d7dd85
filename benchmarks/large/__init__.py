"""The parts of benchmarks.scale that send requests of 1 to 30 MB. docs/benchmarks.md describes the method."""
