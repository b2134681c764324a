"""A VTKHDF file as VTK, and so ParaView, reads it."""

from typing import NamedTuple

from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline
from vtkmodules.vtkIOHDF import vtkHDFReader


class Frame(NamedTuple):
    time: float | None  # None if the file has a single step.
    origin: tuple
    spacing: tuple
    arrays: dict  # Indexed by x, y, z and component.


def frames(path):
    reader, errors = vtkHDFReader(), []
    reader.AddObserver("ErrorEvent", lambda *_: errors.append(path))
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    for time in reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS()) or [None]:
        reader.Update() if time is None else reader.UpdateTimeStep(time)
        assert errors == []
        image = reader.GetOutputDataObject(0)
        points, shape = image.GetPointData(), (*image.GetDimensions()[::-1], -1)
        arrays = {
            array.GetName(): vtk_to_numpy(array).reshape(shape).transpose(2, 1, 0, 3).copy()
            for array in map(points.GetArray, range(points.GetNumberOfArrays()))
        }
        yield Frame(time, image.GetOrigin(), image.GetSpacing(), arrays)
