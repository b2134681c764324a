"""Finds the strongest wave of each snapshot, and writes them to waves.csv."""

import csv
import os
from pathlib import Path

import torch

import hetstage as hs


def strongest_wave(u: torch.Tensor) -> tuple[list[int], float]:
    """Its periods along each axis, and its amplitude."""
    amplitudes = torch.fft.rfftn(u, norm="forward").abs() * 2
    periods = torch.unravel_index(amplitudes.argmax(), amplitudes.shape)
    return [int(count) for count in periods], float(amplitudes.max())


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    path = Path(os.environ["HETSTAGE_RUN_DIR"], "waves.csv")
    with hs.connect() as stage, path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["step", "i", "j", "k", "amplitude"])
        for step in stage.steps("u"):
            u = torch.empty(stage.info("u", step).shape, device=device)
            stage.get("u", step, out=u)  # One kernel copies it, and changes its layout.
            periods, amplitude = strongest_wave(u)
            table.writerow([step, *periods, amplitude])
            print(f"step {step} on {device}: wave {periods} has amplitude {amplitude:.4f}")


if __name__ == "__main__":
    main()
