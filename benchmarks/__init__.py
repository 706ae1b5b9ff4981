"""Speed and memory of detassign beside its peers. Run `python -m benchmarks --help`."""
