import sys

from benchmarks.training import main

main(sys.argv[1:])
