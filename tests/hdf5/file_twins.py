"""Does the same random things to whole files in two folders, of which one is staged.

Usage: file_twins.py FIRST_SEED COUNT, with `staged/*` staged and no waiting. A writer and a reader
are processes of their own. What is read is equal in both folders, or an error in the staged one.
It prints how often that was compared, and how often only the staged file gave an error.
"""

import itertools
import multiprocessing
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

SIDES = "staged", "plain"
NAMES = ["a.h5", "b.h5", "sub/a.h5", "c.tmp"]
WIDTH = 40


class Failure(str):
    pass


class Program:
    """What the writer and the reader do, to one side."""

    def __init__(self):
        self.files = {}

    def open(self, key, path, mode):
        self.files[key] = h5py.File(path, mode)

    def append(self, key, name, value):
        file = self.files[key]
        if name not in file:
            shapes = {"maxshape": (None, WIDTH), "chunks": (3, WIDTH)}
            file.create_dataset(name, (0, WIDTH), "i8", compression=name == "z" or None, **shapes)
        dataset = self.files[key, name] = file[name]
        dataset.resize(len(dataset) + 1, 0)
        dataset[-1] = value

    def add(self, key, value):
        self.files[key][f"step{value}/u"] = np.full(WIDTH, value)
        self.files[key].attrs["last"] = value

    def revise(self, key, how, value):
        """A disk has such changes at any time, so they are flushed at once."""
        file = self.files[key]
        if how == "replace":
            file.pop("state", None)
            file["state"] = np.full(WIDTH, value)
        elif "u" in file and len(file["u"]) > 0:
            if how == "shrink":
                file["u"].resize(len(file["u"]) // 2, 0)
            else:
                file["u"][... if how == "all" else value % len(file["u"])] = value
        file.flush()

    def flush(self, key):
        self.files[key].flush()

    def close(self, key):
        self.files.pop(key).close()

    def read(self, path):
        with h5py.File(path) as file:
            found = dict(file.attrs)
            file.visititems(
                lambda name, item: found.update(
                    {name: item[()].tolist()} if isinstance(item, h5py.Dataset) else {}
                )
            )
        return found

    def rename(self, old, new):
        Path(old).replace(new)

    def copy(self, old, new):
        self.remove(new)
        shutil.copy(old, new)

    def remove(self, path):
        Path(path).unlink(missing_ok=True)


def serve(pipe):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sides = {side: Program() for side in SIDES}
    while True:
        side, call, arguments = pipe.recv()
        try:
            pipe.send(getattr(sides[side], call)(*arguments))
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            pipe.send(Failure(error))


class Process:
    def __init__(self, seed):
        self.seed = seed
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve, args=(theirs,), daemon=True
        )
        self.process.start()
        theirs.close()

    def __call__(self, call, *arguments):
        """Returns the staged side's result, and the plain one's."""
        results = []
        for side in SIDES:
            placed = [f"{side}/{self.seed}/{one}" if one in NAMES else one for one in arguments]
            self.pipe.send((side, call, placed))
            results.append(self.pipe.recv())
        return results

    def kill(self):
        self.process.kill()
        self.process.join()


class History:
    def __init__(self, seed, counts):
        self.seed, self.counts, self.random = seed, counts, random.Random(seed)
        for side in SIDES:
            Path(f"{side}/{seed}/sub").mkdir(parents=True)
        self.writer, self.reader = Process(seed), Process(seed)
        self.values = itertools.count(1)
        self.open = {}  # The writer's files, by their names now.
        self.unflushed = set()  # Those of which a disk has nothing readable yet.
        self.told = []

    def do(self, process, call, *arguments):
        """Returns whether it has worked on both sides."""
        staged, plain = process(call, *arguments)
        self.told.append(
            (call, *arguments, *(r for r in (staged, plain) if isinstance(r, Failure)))
        )
        if isinstance(staged, Failure):
            self.counts["errors"] += not isinstance(plain, Failure)
            if not isinstance(plain, Failure):
                print("error:", self.told[-1], file=sys.stderr)
            return False
        assert staged == plain, (self.seed, *self.told, staged, plain)
        self.counts["equal"] += call == "read"
        return True

    def closed_name(self):
        return self.random.choice([name for name in NAMES if name not in self.open])

    def begin(self):
        name, mode = self.closed_name(), self.random.choice(["w", "w", "a", "a", "r+", "x"])
        is_new = mode in "wx" or not Path(f"plain/{self.seed}/{name}").exists()
        key = next(self.values)
        if self.do(self.writer, "open", key, name, mode):
            self.open[name] = key
            self.unflushed |= {key} if is_new else set()
        elif self.writer("close", key)[1] is None:  # The two differ from here on.
            self.do(self.writer, "remove", name)

    def write(self):
        name = self.random.choice(list(self.open))
        key, value = self.open[name], next(self.values)
        call = self.random.choice(["append"] * 5 + ["flush"] * 4 + ["add", "revise", "close"] * 2)
        arguments = {
            "append": (self.random.choice("uuz"), value),
            "add": (value,),
            "revise": (self.random.choice(["row", "all", "shrink", "replace"]), value),
        }.get(call, ())
        assert self.do(self.writer, call, key, *arguments), (self.seed, *self.told)
        if call in ("flush", "revise", "close"):
            self.unflushed.discard(key)
        if call == "close":
            del self.open[name]

    def kill(self):
        self.writer.kill()
        self.told.append(("kill",))
        self.writer = Process(self.seed)
        for name, key in self.open.items():
            while "to close" in str(self.reader("read", name)[0]):
                pass  # The service hears of it a moment later.
            if key in self.unflushed:
                self.do(self.writer, "remove", name)
            self.do(self.reader, "read", name)
        self.open = {}

    def move(self):
        """An open file is moved or copied only as a program would: just after a flush."""
        call = self.random.choice(["rename", "rename", "copy", "remove"])
        old, new = self.random.choice(NAMES), self.closed_name()
        process = self.random.choice([self.writer, self.reader])
        if call == "remove":
            self.do(process, call, new)
        elif old != new and (old not in self.open or self.random.random() < 0.2):
            if old in self.open:
                self.do(self.writer, "flush", self.open[old])
                self.unflushed.discard(self.open[old])
            if self.do(process, call, old, new) and call == "rename" and old in self.open:
                self.open[new] = self.open.pop(old)

    def play(self):
        for _ in range(80):
            choice = self.random.random()
            if choice < 0.1 and len(self.open) < 2:
                self.begin()
            elif choice < 0.6:
                self.write() if self.open else self.begin()
            elif choice < 0.64:
                self.kill()
            elif choice < 0.76:
                self.move()
            else:
                self.do(self.reader, "read", self.random.choice(NAMES))
        self.kill()
        for name in NAMES:
            self.do(self.reader, "read", name)
        self.writer.kill()
        self.reader.kill()


def main(first, count):
    counts = Counter()
    for seed in range(first, first + count):
        History(seed, counts).play()
    print(counts["equal"], counts["errors"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
