"""What the benchmark and the tuner share: scratch operands, and the check of a result against fp64."""
