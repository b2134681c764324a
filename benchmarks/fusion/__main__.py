import sys

from benchmarks.fusion import main

main(sys.argv[1:])
