import sys

from benchmarks.coarrays import main

main(sys.argv[1:])
