"""Checks the GPU path, then times it. It needs no network: the weights are random."""

import argparse
import os

parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
parser.add_argument("--tiny", action="store_true", help="a toy model, interpreted on the CPU")
parser.add_argument("--engine-only", action="store_true", help="no trainer and no baselines")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if arguments.tiny:
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported
    from benchmarks.gpu.report import run

    run(arguments.tiny, arguments.engine_only)
