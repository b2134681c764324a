/* What only a C program can ask of HDF5. */
#include <assert.h>
#include <hdf5.h>

static double values[100000];

/* A dataset with no link and no fill value, which is written with a stride and a transform. */
static void odd_dataset(void) {
  hid_t file = H5Fcreate("odd.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
  const hid_t space = H5Screate_simple(1, (hsize_t[]){100000}, NULL);
  const hid_t creation = H5Pcreate(H5P_DATASET_CREATE), transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fill_value(creation, H5T_NATIVE_INT, NULL);
  H5Pset_data_transform(transfer, "2*x+1");
  H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0}, (hsize_t[]){2}, (hsize_t[]){500},
                      NULL);
  hid_t dataset = H5Dcreate_anon(file, H5T_NATIVE_INT, space, creation, H5P_DEFAULT);
  H5O_info2_t info;
  values[499] = 10;
  assert(H5Oincr_refcount(dataset) == 0 && H5Oget_info3(dataset, &info, H5O_INFO_BASIC) == 0);
  assert(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_BLOCK, space, transfer, values) == 0);
  assert(H5Dclose(dataset) == 0 && H5Fclose(file) == 0);

  assert(H5Fclose(H5Fopen("odd.h5", H5F_ACC_RDWR, H5P_DEFAULT)) == 0);
  dataset = H5Oopen_by_token(file = H5Fopen("odd.h5", H5F_ACC_RDONLY, H5P_DEFAULT), info.token);
  assert(H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_BLOCK, space, transfer, values) == 0);
  assert(values[498] == 3 && values[499] == 43);
  assert(H5Dclose(dataset) == 0 && H5Fclose(file) == 0 && H5Fdelete("odd.h5", H5P_DEFAULT) == 0);
}

int main(void) {
  odd_dataset();
  if (H5Fclose(H5Fcreate("deleted.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)) < 0) return 1;
  if (H5Fis_accessible("deleted.h5", H5P_DEFAULT) != 1) return 1;
  if (H5Fdelete("deleted.h5", H5P_DEFAULT) < 0) return 1;
  /* A dataset is left open, as in many programs, so that HDF5 closes the file at exit. */
  for (int round = 0; round < 2; ++round) {
    H5close();
    values[99999] = 5 + round;
    const hid_t file = H5Fcreate("leaky.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    const hid_t space = H5Screate_simple(1, (hsize_t[]){100000}, NULL);
    const hid_t dataset =
        H5Dcreate2(file, "u", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    if (H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_BLOCK, H5S_ALL, H5P_DEFAULT, values) < 0) return 1;
    if (H5Fclose(file) < 0) return 1;
  }
  return 0;
}
