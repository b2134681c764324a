"""Moves particles by the Boris method. Usage: push.py FOLDER PARTICLES STEPS EVERY KILLED_AT"""

import os
import signal
import sys

import numpy as np
from checkpoints import InMpiFile, InWindow
from mpi4py import MPI

DT = 0.1
comm = MPI.COMM_WORLD
count, steps, every, killed_at = map(int, sys.argv[2:])


def initial():
    """Positions and velocities, as [2, 3, count]."""
    return np.random.default_rng(comm.rank).normal(0, 0.5, (2, 3, count))


def push(particles):
    (x, y, z), velocity = particles
    turn = DT / 2 * np.array([-x * z, -y * z, 1 + z * z])  # The field is free of divergence.
    halfway = velocity + np.cross(velocity, turn, axis=0)
    velocity += np.cross(halfway, 2 * turn / (1 + (turn * turn).sum(0)), axis=0)
    particles[0] += DT * velocity


def say(text):
    if comm.rank == 0:
        print(text, flush=True)


os.chdir(sys.argv[1])
particles = initial()
window = InWindow(comm, particles.size, "window.bin")
mpi_file = InMpiFile(comm, particles.size, "mpi-io.bin")

first, kept = window.newest()
if first:
    particles = kept.reshape(particles.shape)
    its_step, its_particles = mpi_file.newest()
    assert its_step != first or np.array_equal(its_particles, kept)
    say(f"going on from step {first}")

for step in range(first + 1, steps + 1):
    push(particles)
    if step % every == 0:
        for checkpoints in (window, mpi_file):
            for _ in checkpoints.save(step // every % 2, step, particles):
                is_first_attempt = os.environ.get("HETSTAGE_ATTEMPT") == "0"
                if step == killed_at and is_first_attempt and comm.rank == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

unbroken = initial()
for _ in range(steps):
    push(unbroken)
assert np.array_equal(particles, unbroken)
assert np.allclose((particles[1] ** 2).sum(0), (initial()[1] ** 2).sum(0))  # No work is done.
for name, checkpoints in (("the window", window), ("MPI-IO", mpi_file)):
    if checkpoints.seconds:
        say(f"a checkpoint through {name} took {1000 * np.median(checkpoints.seconds):.1f} ms")
    checkpoints.close()
comm.Barrier()
say(f"steps {first + 1} to {steps} ended where an unbroken run does")
