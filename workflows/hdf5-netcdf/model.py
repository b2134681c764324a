"""An energy balance model: each latitude is warmed by the sun, radiates, and shares its heat."""

import sys

import netCDF4
import numpy as np

folder, years = sys.argv[1], int(sys.argv[2])
DAYS, CAPACITY = 365, 1.5 * 365  # In W days / m2 / K.
sine = np.linspace(-1, 1, 181)[1::2]  # Bands of equal area.
temperature = np.zeros_like(sine)

for year in range(years):
    with netCDF4.Dataset(f"{folder}/year{year:03}.nc", "w") as file:
        file.createDimension("day", None)
        file.createDimension("latitude", len(sine))
        file.createVariable("latitude", "f8", ["latitude"])[:] = np.degrees(np.arcsin(sine))
        stored = file.createVariable("temperature", "f8", ["day", "latitude"], zlib=True)
        stored.units = "degC"
        for day in range(DAYS):
            season = 0.8 * sine * np.cos(2 * np.pi * day / DAYS)
            sunlight = 238 * (1 - 0.24 * (3 * sine**2 - 1) - season)
            shared = 3.8 * (temperature.mean() - temperature)
            temperature += (sunlight - (210 + 2 * temperature) + shared) / CAPACITY
            stored[day] = temperature
