"""The demo that `make run` starts, and the sample photos that it shares with the tests and benchmarks."""
