"""nlvideo beside its peers, interleaved in one run. Run `python -m scripts.benchmarks --help`."""
