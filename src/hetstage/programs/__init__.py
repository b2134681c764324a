"""Other programs: finding them and their MPI, and preloading libraries into them."""
