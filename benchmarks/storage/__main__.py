from benchmarks.storage import main

main()
