import sys

from benchmarks.growth import main

main(sys.argv[1:])
