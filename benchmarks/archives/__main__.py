import sys

from benchmarks.archives import main

main(sys.argv[1:])
