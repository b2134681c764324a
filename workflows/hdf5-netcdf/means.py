"""Writes each year's mean to means.nc, and checks that the planet comes into balance at 14 degC."""

import sys

import xarray as xr

folder, years = sys.argv[1], int(sys.argv[2])
yearly = []
for year in range(years):
    with xr.open_dataset(f"{folder}/year{year:03}.nc", engine="netcdf4") as data:
        yearly.append(data.temperature.mean("day").load())
    print(f"year {year}: {float(yearly[-1].mean()):.2f} degC")

xr.concat(yearly, "year").to_netcdf(f"{folder}/means.nc", engine="netcdf4")
if abs(yearly[-1].mean() - 14) > 0.05:
    sys.exit("it is not in balance. Run more years")
