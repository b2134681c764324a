from benchmarks.mapreduce import main

if __name__ == "__main__":  # Dask's processes import it too.
    main()
