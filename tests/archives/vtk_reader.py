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


class Part(NamedTuple):
    points: object
    cells: list  # The type and the points of each.
    arrays: dict  # On points or on cells.


class MeshFrame(NamedTuple):
    time: float | None
    parts: list


def outputs(path):
    reader, errors = vtkHDFReader(), []
    reader.AddObserver("ErrorEvent", lambda *_: errors.append(path))
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    for time in reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS()) or [None]:
        reader.Update() if time is None else reader.UpdateTimeStep(time)
        assert errors == []
        yield time, reader.GetOutputDataObject(0)


def meshes(path):
    for time, output in outputs(path):
        grids = [output]
        if output.IsA("vtkPartitionedDataSet"):
            grids = map(output.GetPartition, range(output.GetNumberOfPartitions()))
        yield MeshFrame(time, list(map(_part, grids)))


def _part(grid):
    cells = [
        (cell.GetCellType(), list(map(cell.GetPointId, range(cell.GetNumberOfPoints()))))
        for cell in map(grid.GetCell, range(grid.GetNumberOfCells()))
    ]
    arrays = {
        array.GetName(): vtk_to_numpy(array).copy()
        for data in (grid.GetPointData(), grid.GetCellData())
        for array in map(data.GetArray, range(data.GetNumberOfArrays()))
    }
    return Part(vtk_to_numpy(grid.GetPoints().GetData()).copy(), cells, arrays)


def frames(path):
    for time, image in outputs(path):
        points, shape = image.GetPointData(), (*image.GetDimensions()[::-1], -1)
        arrays = {
            array.GetName(): vtk_to_numpy(array).reshape(shape).transpose(2, 1, 0, 3).copy()
            for array in map(points.GetArray, range(points.GetNumberOfArrays()))
        }
        yield Frame(time, image.GetOrigin(), image.GetSpacing(), arrays)
