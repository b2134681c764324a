# What check-wheel and check-install share. It is sourced in the checkout's root, and makes a
# scratch folder, which is kept if the check fails.
source scripts/quietly.sh
checkout=$PWD
top=$(mktemp -d)
trap 'if (($?)); then echo "Failed. Its files are in $top" >&2; else rm -rf "$top"; fi' EXIT
scratch="$top/étude à deux"
mkdir "$scratch"

# enter NAME PYTHON: goes to a new folder, with a new virtual environment that is first on PATH.
enter() {
  mkdir "$scratch/$1"
  "$2" -m venv "$scratch/$1/venv"
  cd "$scratch/$1"
  PATH=$PWD/venv/bin:$PATH
}

# Uses each file that is installed beside the Python modules.
check_parts() {
  local package=(venv/lib/python*/site-packages/hetstage)
  test -f "$package/py.typed"
  test -f "$package"-*.dist-info/licenses/LICENSE
  test -f "$package/analysis/runs/templates/report.js"
  test -f "$(hetstage config --cmake-dir)/hetstage-config.cmake"
  test -f "$(hetstage config --fortran-source)"

  cp "$checkout/tests/native/installed.c" .
  eval '"${CC:-cc}"' installed.c -o installed "$(hetstage config --cflags --libs)"
  echo 'tasks: {installed: {command: ./installed}}' >installed.yaml
  hetstage run installed.yaml

  python -c 'import hetstage.storage'
  echo word >words && hetstage wordcount words | grep -qx $'word\t1'
  hetstage exec --windows-dir kept -- \
    python -c 'from mpi4py import MPI; MPI.Win.Allocate(8, comm=MPI.COMM_SELF).Free()'
  test -s kept/window-0.rank-0
  hetstage exec --coarrays kept -- grep -q libhetstage_coarrays /proc/self/maps

  echo 'import h5py; h5py.File("a.h5", "w").close()' >staged.py
  echo 'tasks: {staged: {command: hetstage exec --hdf5 a.h5 python staged.py}}' >staged.yaml
  hetstage run staged.yaml
  grep -q hetstage-placeholder a.h5
}
