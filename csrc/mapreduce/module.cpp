// hetstage._mapreduce. Only calls of Python's own functions hold the GIL.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <optional>

#include "base/checksum.hpp"
#include "mapreduce/library.hpp"
#include "mapreduce/merge.hpp"
#include "mapreduce/objects.hpp"
#include "mapreduce/words.hpp"

namespace hetstage::mapreduce {
namespace {

using Unlocked = py::gil_scoped_release;
using Locked = py::gil_scoped_acquire;

/// Lets C++ copy and drop an object without the GIL.
std::shared_ptr<py::object> share(py::object object) {
  return {new py::object(std::move(object)), [](py::object* shared) {
            const Locked locked;
            delete shared;
          }};
}

/// `chunks` is an iterable of buffers, none of them empty.
Reader reader_of(const py::handle& chunks) {
  return Reader([iterator = share(py::iter(chunks)), chunk = share(py::none())]() -> Bytes {
    const Locked locked;
    *chunk = py::reinterpret_steal<py::object>(PyIter_Next(iterator->ptr()));
    if (PyErr_Occurred()) throw py::error_already_set();
    return *chunk ? bytes_in(*chunk) : Bytes();
  });
}

/// Runs `write(writer)` without the GIL. `sink` must copy the chunks that it is given.
template <class Write>
std::uint64_t write_to(const py::function& sink, Write write) {
  const Unlocked unlocked;
  Writer writer([&](Bytes chunk) {
    const Locked locked;
    sink(py::memoryview::from_memory(chunk.data(), static_cast<py::ssize_t>(chunk.size())));
  });
  write(writer);
  writer.flush();
  return writer.pairs();
}

/// A table, and what its mappers need beside it.
struct Collector {
  Table table;
  Codec keys, values;
  std::int64_t record_at = -1;

  void emit_all(const py::handle& pairs) {
    if (pairs.is_none()) return;
    const bool is_counting =
        !table.reducer().function && table.reducer().fold.operation == Fold::count;
    for (const py::handle pair : pairs) {
      if (!PyTuple_Check(pair.ptr()) || PyTuple_GET_SIZE(pair.ptr()) != 2) {
        throw py::type_error("map gave " + brief(pair) + ". Give (key, value) tuples");
      }
      const Encoded key = keys.encode(PyTuple_GET_ITEM(pair.ptr(), 0));
      const Encoded value =
          is_counting ? Encoded() : values.encode(PyTuple_GET_ITEM(pair.ptr(), 1));
      table.emit({key.bytes(), value.bytes()});
    }
  }
};

void map_text(Collector& self, const py::buffer& data, const std::string& separators,
              const py::function& map) {
  const Bytes text = bytes_in(data);
  const bool has_lines = separators == "\n";
  for (std::size_t start = 0, end; start < text.size(); start = end + 1) {
    end = separators.size() == 1 ? text.find(separators[0], start)
                                 : text.find_first_of(separators, start);
    end = std::min(end, text.size());
    Bytes record = text.substr(start, end - start);
    if (has_lines && record.ends_with('\r')) record.remove_suffix(1);
    if (record.empty() && separators.size() > 1) continue;
    self.record_at = static_cast<std::int64_t>(start);
    self.emit_all(map(py::bytes(record.data(), record.size())));
  }
  self.record_at = -1;
}

/// Keys are 64-bit integers or NumPy's bytes, and values are of 8 bytes. Both are 1-D.
void emit_arrays(Collector& self, const py::array& keys, const py::array& values) {
  const bool has_integers = keys.dtype().kind() == 'i';
  const auto *key = static_cast<const char*>(keys.data()),
             *value = static_cast<const char*>(values.data());
  const py::ssize_t count = keys.size(), key_step = keys.strides(0), step = values.strides(0);
  const auto key_size = static_cast<std::size_t>(keys.itemsize());
  const Unlocked unlocked;
  for (py::ssize_t i = 0; i < count; ++i, key += key_step, value += step) {
    if (has_integers) {
      self.table.emit({bytes_of(integer_key(load<std::int64_t>(key))), {value, 8}});
    } else {
      const Bytes padded(key, key_size);
      self.table.emit({padded.substr(0, padded.find_last_not_of('\0') + 1), {value, 8}});
    }
  }
}

void map_library(Collector& self, Library& library, const py::buffer& data,
                 const std::string& source, std::uint64_t offset,
                 const std::vector<std::int64_t>& corner, const std::vector<std::int64_t>& extents,
                 const std::string& dtype) {
  const Bytes bytes = bytes_in(data);
  const Unlocked unlocked;
  library.map({HETSTAGE_MAPREDUCE_ABI, static_cast<std::uint32_t>(corner.size()), bytes.data(),
               bytes.size(), source.c_str(), offset, corner.data(), extents.data(), dtype.c_str()},
              self.table, self.record_at);
}

Reducer python_reducer(py::function reduce, const Codec& keys, const Codec& values,
                       const Codec& results, bool associative, bool batch) {
  Function function = [reduce = share(reduce),
                       codecs = share(py::make_tuple(keys, values, results)),
                       batch](Bytes key, std::span<const Bytes> group, std::string& result) {
    const Locked locked;
    const auto [keys, values, results] = codecs->cast<std::tuple<Codec&, Codec&, Codec&>>();
    const py::object all = values.decode_all(group, batch);
    result = results.encode((*reduce)(keys.decode(key), all)).bytes();
  };
  return {{}, std::move(function), values.kind(), associative};
}

void bind_reducers(py::module_& module) {
  py::class_<Codec>(module, "Codec")
      .def(py::init<std::string, std::string, py::object, py::object>());

  py::class_<Library>(module, "Library")
      .def(py::init<std::string, std::string>())
      .def("describe", [](const Library& self) {
        const hetstage_mr_job& job = self.job();
        return py::make_tuple(job.keys, job.values, job.results, job.associative != 0,
                              job.map != nullptr, job.reduce != nullptr);
      });

  py::class_<Reducer>(module, "Reducer")
      .def_static("built_in",
                  [](int operation, bool real) {
                    return Reducer{{static_cast<Fold::Operation>(operation), real}};
                  })
      .def_static("in_python", python_reducer)
      .def_static(
          "in_library",
          [](Library& library) {
            const hetstage_mr_job& job = library.job();
            return Reducer{
                {}, library.reducer(), static_cast<Kind>(job.values), job.associative != 0};
          },
          py::keep_alive<0, 1>());
}

void bind_collector(py::module_& module) {
  py::class_<Collector>(module, "Collector")
      .def(py::init([](const Reducer& reducer, const Codec& keys, const Codec& values,
                       std::size_t limit_bytes, py::function spill) {
             auto call = [spill = share(spill)] {
               const Locked locked;
               (*spill)();
             };
             return new Collector{{reducer, limit_bytes, call}, keys, values};
           }),
           py::keep_alive<1, 2>())
      .def("__len__", [](const Collector& self) { return self.table.size(); })
      .def_readonly("record_at", &Collector::record_at)
      .def("emit_all", &Collector::emit_all)
      .def("emit_arrays", emit_arrays)
      .def("map_text", map_text)
      .def("map_library", map_library)
      .def("map_each",
           [](Collector& self, const py::iterable& records, const py::function& map) {
             self.record_at = 0;
             for (const py::handle record : records) {
               self.emit_all(map(record));
               ++self.record_at;
             }
             self.record_at = -1;
           })
      .def("count_words",
           [](Collector& self, const py::buffer& data, const std::string& isa) {
             const Bytes text = bytes_in(data);
             const Unlocked unlocked;
             count_words(text, self.table, isa);
           })
      .def("absorb",
           [](Collector& self, const py::iterable& chunks) {
             Reader reader = reader_of(chunks);
             const Unlocked unlocked;
             self.table.insert_all(reader);
           })
      .def("copy_to",
           [](const Collector& self, const py::function& sink) {
             write_to(sink, [&](Writer& writer) { self.table.copy_to(writer); });
           })
      .def("drain", [](Collector& self, const py::function& sink, std::size_t buckets) {
        std::vector<std::uint64_t> ends;
        write_to(sink, [&](Writer& writer) { ends = self.table.write_sorted(writer, buckets); });
        return ends;
      });
}

/// Reads a result for Python.
struct Pairs {
  Reader reader;
  Codec keys, values;
};

void bind_streams(py::module_& module) {
  module.def("merge", [](const py::iterable& streams, const Reducer& reducer, int mode,
                         const py::function& sink) {
    std::vector<Reader> readers;
    for (const py::handle chunks : streams) readers.push_back(reader_of(chunks));
    return write_to(sink, [&](Writer& writer) {
      merge(readers, reducer, static_cast<MergeMode>(mode), writer);
    });
  });

  py::class_<Pairs>(module, "Pairs")
      .def(py::init([](const py::iterable& chunks, const Codec& keys, const Codec& values) {
        return Pairs{reader_of(chunks), keys, values};
      }))
      .def("__iter__", [](py::object self) { return self; })
      .def("__next__",
           [](Pairs& self) {
             Pair pair;
             if (!self.reader.next(pair)) throw py::stop_iteration();
             return py::make_tuple(self.keys.decode(pair.key), self.values.decode(pair.value));
           })
      .def("format", [](Pairs& self, const py::function& sink) {
        write_to(sink, [&](Writer& writer) {
          format(self.reader, self.keys.kind(), self.values.kind(), writer);
        });
      });

  module.def("checksum", [](const py::buffer& data, std::uint32_t before) {
    const Bytes bytes = bytes_in(data);
    return checksum(bytes, before);
  });

  module.def("find_any", [](const py::buffer& data, const std::string& separators) {
    const Bytes text = bytes_in(data);
    const auto at =
        separators.size() == 1 ? text.find(separators[0]) : text.find_first_of(separators);
    return static_cast<py::ssize_t>(at);
  });
}

}  // namespace

PYBIND11_MODULE(_mapreduce, module) {
  bind_reducers(module);
  bind_collector(module);
  bind_streams(module);
}

}  // namespace hetstage::mapreduce
