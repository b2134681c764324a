"""The parts of `hetstage.Stage`."""
