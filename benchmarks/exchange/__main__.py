import sys

from benchmarks.exchange.cli import main

main(sys.argv[1:])
