import sys

from benchmarks.languages import main

main(sys.argv[1:])
