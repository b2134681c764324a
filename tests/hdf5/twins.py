"""Does the same random things to a staged file and to an ordinary one, and compares every result.

Usage: twins.py FIRST_SEED COUNT, with `*.h5` staged, its datasets in any modes.
"""

import os
import sys
from contextlib import suppress

import h5py
import numpy as np
from h5py import h5s

RECORD = np.dtype([("a", "<i2"), ("v", "<f4", (2,)), ("s", "S3"), ("b", ">f8")])
NAMES = ["a", "b", "c", "d"]
DTYPES = [*map(np.dtype, ["u1", "<i4", ">i8", "f2", "f4", ">f8", "c16", "?", "S5"]), RECORD]


class Twins:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.paths = f"{seed}.h5", f"{seed}.{os.getpid()}.plain"
        self.files = self.open("w")

    def open(self, mode, prefix=""):
        return [h5py.File(prefix + path, mode) for path in self.paths]

    def store(self, dataset, *arguments):
        dataset.id.write(*arguments)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def values(self, shape, dtype):
        if dtype.names:
            records = np.zeros(shape, dtype)
            for name in dtype.names:
                records[name] = self.values(records[name].shape, dtype[name].base)
            return records
        return np.asarray(self.random.integers(2 if dtype == "?" else 100, size=shape)).astype(
            dtype
        )

    def create(self):
        name, dtype = self.pick(NAMES), self.pick(DTYPES)
        shape = tuple(self.random.integers(1, 14, self.random.integers(4)).tolist())
        options = {"fill_time": "alloc"}  # Or an ordinary file shows what was in its place before.
        if shape and self.random.random() < 0.7:
            options["chunks"] = tuple(self.random.integers(1, n + 1).item() for n in shape)
            options["maxshape"] = self.pick([shape, (None,) * len(shape)])
            options["compression"] = self.pick([None, "gzip"])
        if dtype.kind in "iuf":
            options["fillvalue"] = self.pick([None, 7])
        named_later = self.random.random() < 0.2
        first = self.values(shape, dtype) if self.random.random() < 0.3 else None
        for file in self.files:
            file.pop(name, None)
            made = file.create_dataset(
                None if named_later else name, shape, dtype, first, **options
            )
            if named_later:
                file[name] = made

    def select(self, shape):
        space = h5s.create_simple(shape)
        kind = self.pick(["all", "box", "strides", "union", "points"]) if shape else "all"
        if kind == "points":
            every = self.random.permutation(np.argwhere(np.ones(shape)))
            space.select_elements(every[: self.pick([1, 5, 200])])
        for part in range({"box": 1, "strides": 1, "union": 3}.get(kind, 0)):
            start = self.random.integers(shape)
            block = self.random.integers(1, shape - start + 1)
            count = stride = np.ones_like(block)
            if kind == "strides":
                block = np.minimum(block, self.pick([1, 1, 2]))
                stride = block + self.random.integers(3, size=len(shape))
                count = (shape - start - block) // stride + 1
            operation = h5s.SELECT_OR if part else h5s.SELECT_SET
            space.select_hyperslab(*map(tuple, (start, count, stride, block)), op=operation)
        if kind != "all" and self.random.random() < 0.2:
            space.offset_simple(tuple(np.subtract(shape, space.get_select_bounds()[1]) - 1))
        return space

    def memory_for(self, in_file, dtype):
        """An array, and a selection of as many of its elements."""
        count = in_file.get_select_npoints()
        if dtype.names:
            dtype = self.pick([dtype, np.dtype([("b", "f4"), ("other", "i1"), ("a", "i8")])])
        elif dtype.kind in "iuf":
            dtype = self.pick([dtype, dtype, np.dtype("f8"), np.dtype("i2")])
        kind = self.pick(["same", "dense", "spaced", "rows"])
        if kind == "same":
            return self.values(in_file.shape, dtype), in_file.copy()
        rows = (
            self.pick([n for n in range(1, count + 1) if count % n == 0]) if kind == "rows" else 1
        )
        step, margin = 2 if kind == "spaced" else 1, int(kind != "dense")
        space = h5s.create_simple((rows, count // rows * step + margin))
        space.select_hyperslab((0, margin), (rows, count // rows), (1, step))
        return self.values(space.shape, dtype), space

    def transfer(self, name, writes):
        datasets = [file[name] for file in self.files]
        if datasets[1].size == 0:
            return
        in_file = self.select(datasets[1].shape)
        array, in_memory = self.memory_for(in_file, datasets[1].dtype)
        if writes and "other" in (array.dtype.names or ()):
            # HDF5 leaves the other members undefined if such a write is a chunk's first.
            records = self.values(in_file.shape, RECORD)
            for dataset in datasets:
                self.store(dataset, in_file, in_file, records)
        arrays = array, array.copy()
        for dataset, own in zip(datasets, arrays, strict=True):
            if writes:
                self.store(dataset, in_memory, in_file, own)
            else:
                dataset.id.read(in_memory, in_file, own)
        if "other" in (array.dtype.names or ()):
            # Over elements that were never written, HDF5 clears it unless their chunk exists.
            for own in arrays:
                own["other"][(own["a"] == 0) & (own["b"] == 0)] = 0
        assert np.array_equal(*arrays), (datasets[1], in_file.get_select_bounds(), arrays)

    def write(self, name):
        self.transfer(name, True)

    def read(self, name):
        self.transfer(name, False)

    def resize(self, name):
        plain = self.files[1][name]
        if plain.chunks:
            shape = [self.random.integers((most or 15) + 1) for most in plain.maxshape]
            for file in self.files:
                file[name].resize(shape)

    def relink(self, name):
        other = self.pick([n for n in NAMES if n != name])
        how = self.pick(["delete", "move", "copy", "link", "by a group", "by a file"])
        for file in self.files:
            file.pop(other, None)
            if how in ("move", "copy"):
                getattr(file, how)(name, other)
            elif how == "link":
                file[other] = file[name]
            elif how == "by a group":
                file["group/inner"] = file[name]
                file.copy("group", "copy")
                file.move("copy/inner", other)
                del file["group"], file["copy"]
        if how == "by a file":
            for file, via in zip(self.files, self.open("w", "via"), strict=True):
                with via:
                    file.copy(name, via)
            for file, via in zip(self.files, self.open("r", "via"), strict=True):
                with via:
                    via.copy(name, file, other)

    def move_a_chunk(self, name):
        """Direct chunk calls need the elements in the skeleton."""
        plain = self.files[1][name]
        if plain.chunks and plain.size:
            origin = (0,) * plain.ndim
            last = tuple((n - 1) // c * c for n, c in zip(plain.shape, plain.chunks, strict=True))
            whole = tuple(map(slice, plain.chunks))
            values = self.values(plain[whole].shape, plain.dtype)
            for file in self.files:
                file[name][whole] = values
                mask, chunk = file[name].id.read_direct_chunk(origin)
                if all(n % c == 0 for n, c in zip(plain.shape, plain.chunks, strict=True)):
                    file[name].id.write_direct_chunk(last, chunk, mask)

    def flush(self, name):
        for file in self.files:
            file.flush()

    def reopen(self, name):
        self.close()
        self.files = self.open("r+")

    def close(self):
        for file in self.files:
            file.close()

    def play(self):
        actions = [self.write, self.read] * 4 + [self.resize, self.relink, self.reopen]
        actions += [self.pick([self.move_a_chunk, self.flush, self.resize])]
        for _ in range(60):
            if not self.files[1].keys() or self.random.random() < 0.08:
                self.create()
            self.pick(actions)(self.pick(list(self.files[1])))
        self.close()

    def compare(self, stage):
        """Returns how many datasets were also whole variables."""
        whole = 0
        with h5py.File(self.paths[0]) as staged, h5py.File(self.paths[1]) as plain:
            assert list(staged) == list(plain)
            variables = {v for v in stage.variables() if v.startswith(self.paths[0] + "/")}
            assert variables <= {f"{self.paths[0]}/{name}" for name in plain}, variables
            for name, dataset in plain.items():
                assert np.array_equal(staged[name][()], dataset[()])
                if (variable := f"{self.paths[0]}/{name}") not in variables:
                    continue
                step = stage._client.inspect(steps_of=variable)["variables"][0]
                assert step["steps_held"] == 1
                if step["steps"]:
                    with suppress(LookupError):  # A hole.
                        got = stage.get(variable, step["steps"][0])
                        assert got.dtype == dataset.dtype
                        assert np.array_equal(got, dataset[()])
                        whole += 1
        return whole


def main(first, count):
    import hetstage as hs  # Here, as the Python of ranks_twins.py has none.

    whole = 0
    with hs.connect() as stage:
        for seed in range(first, first + count):
            print("seed", seed, flush=True)
            twins = Twins(seed)
            twins.play()
            whole += twins.compare(stage)
    assert whole > count / 4, "the connector has staged nothing"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
