/* An ordinary parallel HDF5 program. Usage: parallel write|change|read|leak|fail FILE [references]
 */
#include <hdf5.h>
#include <hdf5_hl.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 50, COLUMNS = 400 };
static int rank, ranks;
static hid_t collective;

static hid_t must(hid_t result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 3);
  return result;
}

/* Writes `offset + row * COLUMNS + column` to every `stride`-th row from `first`, or checks that.
 */
static void rows(hid_t dataset, int writes, hsize_t first, hsize_t stride, hsize_t count,
                 int offset) {
  static int values[ROWS][COLUMNS];
  const hid_t in_file = must(H5Dget_space(dataset));
  const hid_t in_memory = H5Screate_simple(2, (hsize_t[]){count, COLUMNS}, NULL);
  H5Sselect_hyperslab(in_file, H5S_SELECT_SET, (hsize_t[]){first, 0}, (hsize_t[]){stride, 1},
                      (hsize_t[]){count, COLUMNS}, NULL);
  if (!writes) must(H5Dread(dataset, H5T_NATIVE_INT, in_memory, in_file, collective, values));
  for (hsize_t n = 0; n < count * COLUMNS; ++n) {
    const int value = offset + (first + n / COLUMNS * stride) * COLUMNS + n % COLUMNS;
    if (writes) values[n / COLUMNS][n % COLUMNS] = value;
    must(values[n / COLUMNS][n % COLUMNS] == value ? 0 : -1);
  }
  if (writes) must(H5Dwrite(dataset, H5T_NATIVE_INT, in_memory, in_file, collective, values));
  H5Sclose(in_file);
  H5Sclose(in_memory);
}

static void slab(hid_t dataset, int writes, int of, int offset) {
  const int first = ROWS * of / ranks;
  rows(dataset, writes, first, 1, ROWS * (of + 1) / ranks - first, offset);
}

static hid_t create(hid_t file, const char* name, hid_t creation, hsize_t most_rows) {
  const hid_t space =
      H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, (hsize_t[]){most_rows, COLUMNS});
  return must(H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, creation, H5P_DEFAULT));
}

static void write_all(hid_t file) {
  hid_t dataset = create(file, "slabs", H5P_DEFAULT, ROWS);
  slab(dataset, 1, rank, 0);
  must(H5Fflush(file, H5F_SCOPE_GLOBAL));
  MPI_Barrier(MPI_COMM_WORLD);
  slab(dataset, 0, (rank + 1) % ranks, 0);
  H5Dclose(dataset);

  dataset = create(file, "cyclic", H5P_DEFAULT, ROWS);
  rows(dataset, 1, rank, ranks, (ROWS - rank + ranks - 1) / ranks, 0);
  H5Dclose(dataset);

  const hid_t chunked = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_chunk(chunked, 2, (hsize_t[]){5, COLUMNS});
  dataset = create(file, "cut", chunked, H5S_UNLIMITED);
  slab(dataset, 1, rank, 0);
  must(H5Dset_extent(dataset, (hsize_t[]){10, COLUMNS}));
  must(H5Dset_extent(dataset, (hsize_t[]){20, COLUMNS}));
  H5Dclose(dataset);

  H5Dclose(create(file, "later", H5P_DEFAULT, ROWS));
  dataset = must(H5Dcreate2(file, "last_rank", H5T_NATIVE_INT, H5Screate(H5S_SCALAR), H5P_DEFAULT,
                            H5P_DEFAULT, H5P_DEFAULT));
  if (rank == ranks - 1)
    must(H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, &rank));
  H5Dclose(dataset);
}

/* Each rank writes one reference. Attributes are collective, and may be of variable length. */
static void write_references(hid_t file) {
  const hid_t space = H5Screate_simple(1, (hsize_t[]){ranks}, NULL), text = H5Tcopy(H5T_C_S1);
  const hid_t dataset = must(H5Dcreate2(file, "references", H5T_STD_REF_OBJ, space, H5P_DEFAULT,
                                        H5P_DEFAULT, H5P_DEFAULT));
  hobj_ref_t reference;
  must(H5Rcreate(&reference, file, rank % 2 ? "cyclic" : "slabs", H5R_OBJECT, -1));
  H5Sselect_elements(space, H5S_SELECT_SET, 1, (hsize_t[]){rank});
  must(H5Dwrite(dataset, H5T_STD_REF_OBJ, H5S_BLOCK, space, H5P_DEFAULT, &reference));
  H5Tset_size(text, H5T_VARIABLE);
  const hid_t note =
      must(H5Acreate2(dataset, "note", text, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT));
  must(H5Awrite(note, text, &(const char*){"one a rank"}));
  H5Aclose(note);
  H5Dclose(dataset);

  const hid_t standard =
      must(H5Dcreate2(file, "standard", H5T_STD_REF, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  H5R_ref_t handle;
  must(H5Rcreate_object(file, rank % 2 ? "cyclic" : "slabs", H5P_DEFAULT, &handle));
  must(H5Dwrite(standard, H5T_STD_REF, H5S_BLOCK, space, H5P_DEFAULT, &handle));
  H5Rdestroy(&handle);
  H5Dclose(standard);

  const hid_t cut = must(H5Dopen2(file, "cut", H5P_DEFAULT));
  const hid_t scale = must(H5Dopen2(file, "last_rank", H5P_DEFAULT));
  must(H5DSattach_scale(cut, scale, 1));
  H5Dclose(cut);
  H5Dclose(scale);
}

static void in_slabs(hid_t file, const char* name, int writes, int offset) {
  const hid_t dataset = must(H5Dopen2(file, name, H5P_DEFAULT));
  slab(dataset, writes, rank, offset);
  H5Dclose(dataset);
}

static void check_references(hid_t file) {
  const hid_t dataset = must(H5Dopen2(file, "standard", H5P_DEFAULT));
  H5R_ref_t handles[3];
  char name[16];
  must(H5Dread(dataset, H5T_STD_REF, H5S_ALL, H5S_ALL, H5P_DEFAULT, handles));
  for (int n = 0; n < 3; ++n) {
    must(H5Rget_obj_name(&handles[n], H5P_DEFAULT, name, sizeof name));
    must(strcmp(name, n % 2 ? "/cyclic" : "/slabs") ? -1 : 0);
    H5Rdestroy(&handles[n]);
  }
  H5Dclose(dataset);
}

static void check_unwritten(hid_t file) {
  static int values[ROWS * COLUMNS] = {1};
  const hid_t dataset = must(H5Dopen2(file, "later", H5P_DEFAULT));
  H5FD_mpio_xfer_t mode;
  must(H5Dread(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, collective, values));
  must(H5Pget_dxpl_mpio(collective, &mode));
  must(values[0] == 0 && mode == H5FD_MPIO_COLLECTIVE ? 0 : -1);
  H5Dclose(dataset);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_all_coll_metadata_ops(access, 1);
  H5Pset_coll_metadata_write(access, 1);
  H5Pset_dxpl_mpio(collective = H5Pcreate(H5P_DATASET_XFER), H5FD_MPIO_COLLECTIVE);

  const int reads = !strcmp(argv[1], "read"), changes = !strcmp(argv[1], "change");
  const hid_t file = reads || changes
                         ? H5Fopen(argv[2], reads ? H5F_ACC_RDONLY : H5F_ACC_RDWR, access)
                         : H5Fcreate(argv[2], H5F_ACC_TRUNC, H5P_DEFAULT, access);
  if (file < 0) return MPI_Finalize(), 3; /* An abort could lose what has been printed. */
  must(H5Pget_driver(H5Fget_access_plist(file)) == H5FD_MPIO ? 0 : -1);
  if (reads) {
    in_slabs(file, "cyclic", 0, 0);
    check_unwritten(file);
    if (argc > 3) check_references(file);
  } else if (changes) {
    in_slabs(file, "slabs", 1, 1);
    in_slabs(file, "later", 1, 2);
  } else {
    hbool_t atomic = 0;
    must(H5Fset_mpi_atomicity(file, 1));
    must(H5Fget_mpi_atomicity(file, &atomic));
    must(atomic ? 0 : -1);
    write_all(file);
    if (argc > 3) write_references(file);
  }
  if (!strcmp(argv[1], "fail")) exit(4);
  if (strcmp(argv[1], "leak")) must(H5Fclose(file));
  return MPI_Finalize();
}
