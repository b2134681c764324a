/* Heat spreads on a periodic square, whose rows the ranks share. Usage: solver FOLDER CELLS FILES
 */
#include <hdf5.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SWEEPS_PER_FILE = 10 };
static int rank, ranks, cells, first, rows;

static hid_t must(hid_t result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return result;
}

/* Both arrays have a ghost row at each end. */
static void sweep(double* u, double* next) {
  const int up = (rank + ranks - 1) % ranks, down = (rank + 1) % ranks;
  MPI_Sendrecv(u + cells, cells, MPI_DOUBLE, up, 0, u + (rows + 1) * cells, cells, MPI_DOUBLE, down,
               0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(u + rows * cells, cells, MPI_DOUBLE, down, 1, u, cells, MPI_DOUBLE, up, 1,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 1; i <= rows; ++i) {
    const double* row = u + i * cells;
    for (int j = 0; j < cells; ++j) {
      const double beside = row[(j + 1) % cells] + row[(j + cells - 1) % cells];
      next[i * cells + j] = (row[j] + beside + row[j - cells] + row[j + cells]) / 5;
    }
  }
}

static void save(const char* name, const double* u, int sweeps) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
  const hid_t file = must(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access));

  const hsize_t start[] = {first, 0}, count[] = {rows, cells};
  const hid_t whole = H5Screate_simple(2, (hsize_t[]){cells, cells}, NULL);
  const hid_t mine = H5Screate_simple(2, count, NULL), scalar = H5Screate(H5S_SCALAR);
  const hid_t dataset =
      must(H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, whole, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  H5Sselect_hyperslab(whole, H5S_SELECT_SET, start, NULL, count, NULL);
  must(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, mine, whole, transfer, u + cells));
  const hid_t attribute =
      must(H5Acreate2(dataset, "sweeps", H5T_NATIVE_INT, scalar, H5P_DEFAULT, H5P_DEFAULT));
  must(H5Awrite(attribute, H5T_NATIVE_INT, &sweeps));

  const hid_t used[] = {attribute, dataset, scalar, mine, whole, transfer, access};
  for (size_t n = 0; n < sizeof used / sizeof *used; ++n) must(H5Idec_ref(used[n]));
  must(H5Fclose(file));
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  cells = atoi(argv[2]);
  first = cells * rank / ranks;
  rows = cells * (rank + 1) / ranks - first;

  double* u = calloc((rows + 2) * cells, sizeof *u);
  double* other = calloc((rows + 2) * cells, sizeof *u);
  const double k = 2 * M_PI * 5 / cells;
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < cells; ++j) u[(i + 1) * cells + j] = sin(k * (first + i)) * sin(k * j);
  }
  for (int number = 0; number < atoi(argv[3]); ++number) {
    char name[4096];
    snprintf(name, sizeof name, "%s/heat%03d.h5", argv[1], number);
    save(name, u, number * SWEEPS_PER_FILE);
    for (int pair = 0; pair < SWEEPS_PER_FILE / 2; ++pair) sweep(u, other), sweep(other, u);
  }
  free(u);
  free(other);
  return MPI_Finalize();
}
