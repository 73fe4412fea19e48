"""`make bench`: the speed and memory of a stack, with baselines in the same run. Requires Linux, for /proc."""
