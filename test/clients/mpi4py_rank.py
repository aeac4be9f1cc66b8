"""One rank of mpi4py.sh. Arguments: the tests' directory, the transport, patterns of files."""

import ctypes
import sys
import unittest

from counters import operations_started
from mpi4py import MPI


def transports_used() -> set[str]:
    return {transport for transport, _ in operations_started(ctypes.CDLL(None))} - {"self"}


def main(directory: str, transport: str, *patterns: str) -> None:
    suite = unittest.TestSuite(unittest.TestLoader().discover(directory, p) for p in patterns)
    result = unittest.TextTestRunner(verbosity=0).run(suite)
    if not result.wasSuccessful() or result.testsRun == len(result.skipped):
        sys.exit(f"rank {MPI.COMM_WORLD.rank} failed")
    MPI.COMM_WORLD.Barrier()
    if transport != "reference" and transports_used() != {transport}:
        sys.exit(f"Weft used {transports_used()}, not {transport}")
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank == 0:
        print(f"ran {result.testsRun} tests, of which {len(result.skipped)} were skipped")
        print(f"all cases passed on {MPI.COMM_WORLD.size} ranks")


if __name__ == "__main__":
    main(*sys.argv[1:])
