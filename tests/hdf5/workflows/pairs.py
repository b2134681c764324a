"""A writer and a reader of HDF5 files: their workflow, and what their programs start with."""

HELPERS = """
import glob, h5py, numpy as np

def write(name, value, size=100_000):
    with h5py.File(name, "w") as file:
        file.create_dataset("g/u", data=np.full(size, value, "f8"))

def read(name):
    with h5py.File(name) as file:
        assert np.ptp(file["g/u"]) == 0
        return int(file["g/u"][0])

def failure(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError("it did not fail")

def waits(text):
    "Whether some rank of the run is waiting in this way."
    from hetstage.service.control import Control
    global control
    control = globals().get("control") or Control(os.environ["HETSTAGE_ADDRESS"])
    return any(text in wait["text"] for wait in control.status()["waits"])
"""
PAIR = """
tasks:
  sim: {command: python sim.py, writes: ["PATTERN"], WRITER}
  ana: {command: python ana.py, reads: {"PATTERN": {READ}}, READER}
data:
  "PATTERN": {hdf5: MODE, DATA}
"""


def pair(pattern="plt*.h5", mode="memory", writer="", reader="", read="", data=""):
    parts = {"WRITER": writer, "READER": reader, "READ": read, "DATA": data, "MODE": mode}
    text = PAIR.replace("PATTERN", pattern)
    for word, part in parts.items():
        text = text.replace(word, part)
    return text


def warnings(summary):
    """But for those that a slow machine brings."""
    return [text for text in summary["warnings"] if not text.startswith("No data has moved")]
