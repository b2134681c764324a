"""Prints each frame's peak as it appears. It is an ordinary SWMR reader."""

import sys
import time

import h5py

with h5py.File(sys.argv[1], swmr=True) as file:
    temperature, seen = file["temperature"], 0
    while seen < file.attrs["frames"]:
        time.sleep(0.05)
        temperature.refresh()
        for frame in temperature[seen:]:
            print(f"frame {seen}: peak {frame.max():.4f}")
            seen += 1
