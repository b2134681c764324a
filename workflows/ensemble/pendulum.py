"""One member: a pendulum that is let go from its own angle. Each step is a stretch of its path."""

import math
import sys

import hetstage as hs

DT = 1e-3
STRETCHES, STRETCH_POINTS = 8, 4000


def main(member: int, members: int) -> None:
    amplitude = math.radians(170 * (member + 1) / members)
    angle, speed = amplitude, 0.0
    with hs.connect() as stage:
        for step in range(STRETCHES):
            path = []
            for _ in range(STRETCH_POINTS):
                path.append(angle)
                speed -= DT / 2 * math.sin(angle)
                angle += DT * speed
                speed -= DT / 2 * math.sin(angle)
            stage.put(f"swing{member}", path, step, attrs={"dt": DT})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
