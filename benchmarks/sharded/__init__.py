"""The parts of benchmarks/shards.py. They borrow the tests' server and signals."""

import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2]))
