"""Device arrays with nothing but CUDA's driver, or a simulation of it where there is no GPU."""

import ctypes
import subprocess
import weakref
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def has_gpu():
    return Path("/dev/nvidiactl").exists()


def build_simulation(folder):
    library = folder / "libcuda.so.1"
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    source = [f"-I{HERE.parents[1] / 'csrc'}", HERE / "simulated_driver.cpp"]
    subprocess.run(["c++", *flags, *source, "-o", library], check=True)
    return library


class Gpu:
    def __init__(self, library="libcuda.so.1", device=0):
        self.library = ctypes.CDLL(library)
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", device))

    def call(self, name, *integers):
        assert getattr(self.library, name)(*map(ctypes.c_void_p, integers)) == 0, name

    def make(self, name, *integers):
        made = ctypes.c_void_p()
        self.call(name, ctypes.addressof(made), *integers)
        return made.value

    def path(self):
        lines = Path("/proc/self/maps").read_text().splitlines()
        return next(line.split(maxsplit=5)[5] for line in lines if "/libcuda.so" in line)

    def stream(self):
        return self.make("cuStreamCreate", 1)

    def variable(self, name):
        """One of the simulation's."""
        return ctypes.c_long.in_dll(self.library, f"simulated_{name}")

    def array(self, host, memory=None, stream=None):
        """A copy of `memory`, in which `host` lies, as a CUDA array that lies likewise."""
        if memory is None:
            memory = host = host.copy("K")
        return Array(self, host, memory, stream)

    def fetch(self, array):
        """The elements of any CUDA array with no negative strides."""
        interface = array.__cuda_array_interface__
        strides = interface["strides"] or np.empty(array.shape, array.dtype).strides
        if 0 in array.shape:
            return np.empty(array.shape, array.dtype)
        span = array.dtype.itemsize + int(np.dot(np.subtract(array.shape, 1), strides))
        memory = np.empty(span, "u1")
        self.call("cuMemcpyDtoH_v2", memory.ctypes.data, address_of(array), span)
        return np.ndarray(array.shape, array.dtype, memory, strides=strides)

    def queue_copy(self, to, source, size_bytes, stream):
        self.call("cuMemcpyAsync", address_of(to), address_of(source), size_bytes, stream)


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


class Array:
    def __init__(self, gpu, host, memory, stream):
        self._gpu, self._memory = gpu, memory
        allocation = gpu.make("cuMemAlloc_v2", memory.nbytes + 16)
        weakref.finalize(self, gpu.library.cuMemFree_v2, ctypes.c_void_p(allocation))
        self.address = allocation + memory.ctypes.data % 16
        gpu.call("cuMemcpyHtoD_v2", self.address, memory.ctypes.data, memory.nbytes)
        gpu.call("cuStreamSynchronize", 0)
        first = self.address + host.ctypes.data - memory.ctypes.data
        interface = {**host.__array_interface__, "data": (first, False), "stream": stream}
        self.__cuda_array_interface__ = interface

    def fetch(self):
        """All its memory. This waits for the default stream only."""
        memory = np.empty_like(self._memory)
        self._gpu.call("cuMemcpyDtoH_v2", memory.ctypes.data, self.address, memory.nbytes)
        return memory

    def queue_copy(self, source, stream):
        self._gpu.call("cuMemcpyAsync", self.address, source.address, self._memory.nbytes, stream)
