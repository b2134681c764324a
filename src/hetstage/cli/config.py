"""Where the headers, the library and the CMake package are."""

import shlex
from pathlib import Path

from hetstage.errors import HetstageError

_PACKAGE = Path(__file__).absolute().parents[1]
_INCLUDE, _LIB = _PACKAGE / "include", _PACKAGE / "lib"


def build_settings(cflags: bool, libs: bool, cmake_dir: bool, fortran_source: bool) -> list[str]:
    """The lines to print: one of flags, quoted for a shell, and one for each path, as it is."""
    if not (_LIB / "libhetstage.so").is_file():
        raise HetstageError(
            f"there is no libhetstage.so in {_LIB}. Reinstall hetstage, or run `make build`."
        )
    flags = [f"-I{_INCLUDE}"] if cflags else []
    flags += [f"-L{_LIB}", f"-Wl,-rpath,{_LIB}", "-lhetstage"] if libs else []
    lines = [shlex.join(flags)] if flags else []
    lines += [str(_LIB / "cmake" / "hetstage")] if cmake_dir else []
    return lines + ([str(_INCLUDE / "hetstage.f90")] if fortran_source else [])
