# A small climate model writes a netCDF file a year with netCDF4, and xarray reads each as it comes.
# Only the yearly means reach the disk. It needs `pip install netCDF4 xarray`.
name: hdf5-netcdf

params:
  years: 12
  folder: $HETSTAGE_RUN_DIR

tasks:
  model:
    command: python model.py $folder $years
    writes: [$folder/year*.nc]
  means:
    command: python means.py $folder $years
    reads: [$folder/year*.nc]

data:
  $folder/year*.nc: {hdf5: memory}
