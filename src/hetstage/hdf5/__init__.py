"""The HDF5 connector's settings. The connector itself is a library that HDF5 loads."""
