"""Ranking algorithms, which score images against an example or a learned concept and do no I/O."""
