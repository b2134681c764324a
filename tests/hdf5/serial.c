/* Leaves a dataset open, as many programs do, so that HDF5 closes the file at exit. */
#include <hdf5.h>

int main(void) {
  static double values[100000];
  if (H5Fclose(H5Fcreate("deleted.h5", H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)) < 0) return 1;
  if (H5Fis_accessible("deleted.h5", H5P_DEFAULT) != 1) return 1;
  if (H5Fdelete("deleted.h5", H5P_DEFAULT) < 0) return 1;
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
