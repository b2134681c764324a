/* `grower FILE earliest|latest` makes chunked datasets of three rows, and writes the first.
 * `grower FILE`, on two ranks, writes the other two, and two more. Row n holds n + 1. */
#include <hdf5.h>
#include <stdio.h>
#include <string.h>

enum { COLUMNS = 100 };
static const char* const names[] = {"plain", "noted", "bounded", "empty"};

static hid_t must(hid_t result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 3);
  return result;
}

static void write_row(hid_t dataset, hsize_t row) {
  int values[COLUMNS];
  for (int n = 0; n < COLUMNS; ++n) values[n] = row + 1;
  const hid_t space = H5Dget_space(dataset);
  H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){row, 0}, NULL, (hsize_t[]){1, COLUMNS},
                      NULL);
  must(H5Dwrite(dataset, H5T_NATIVE_INT, H5S_BLOCK, space, H5P_DEFAULT, values));
}

static hid_t create(hid_t file, const char* name) {
  const int is_noted = !strcmp(name, "noted");
  const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_chunk(creation, 2, (hsize_t[]){1, COLUMNS});
  /* Its header has no room to spare, so attributes push its messages into further blocks. */
  H5Pset_dset_no_attrs_hint(creation, is_noted);
  if (is_noted) H5Pset_attr_phase_change(creation, 50, 40);
  const hsize_t most[] = {strcmp(name, "bounded") ? H5S_UNLIMITED : 5, COLUMNS};
  const hid_t space = H5Screate_simple(2, (hsize_t[]){3, COLUMNS}, most);
  const hid_t dataset =
      must(H5Dcreate2(file, name, H5T_NATIVE_INT, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  for (int n = 0; is_noted && n < 20; ++n) {
    char key[16];
    snprintf(key, sizeof key, "note %d", n);
    H5Aclose(must(H5Acreate2(dataset, key, H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT)));
  }
  return dataset;
}

int main(int argc, char** argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int creates = argc > 2;
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  if (creates) {
    const int is_latest = !strcmp(argv[2], "latest");
    H5Pset_libver_bounds(access, is_latest ? H5F_LIBVER_V110 : H5F_LIBVER_EARLIEST,
                         H5F_LIBVER_V110);
  }
  const hid_t file = must(creates ? H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access)
                                  : H5Fopen(argv[1], H5F_ACC_RDWR, access));
  for (int n = 0; n < 4; ++n) {
    const hid_t dataset =
        creates ? create(file, names[n]) : must(H5Dopen2(file, names[n], H5P_DEFAULT));
    if (!creates) {
      write_row(dataset, 1 + rank);
      must(H5Dset_extent(dataset, (hsize_t[]){5, COLUMNS}));
      write_row(dataset, 3 + rank);
    } else if (rank == 0 && strcmp(names[n], "empty")) {
      write_row(dataset, 0);
    }
    H5Dclose(dataset);
  }
  must(H5Fclose(file));
  return MPI_Finalize();
}
