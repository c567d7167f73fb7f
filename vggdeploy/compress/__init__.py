"""Makes a network do less arithmetic, from unlabelled images. docs/compression.md explains the method."""

FACTOR, MIN_AGREEMENT = 2.7, 0.85  # the defaults, here so that the command's help needs no torch
