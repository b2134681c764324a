# Builds the solver and the analysis in the run's folder. The arguments are for CMake.
set -e
cmake -S . -B "$HETSTAGE_RUN_DIR/build" -Dhetstage_DIR="$(hetstage config --cmake-dir)" "$@"
cmake --build "$HETSTAGE_RUN_DIR/build" --parallel 2
