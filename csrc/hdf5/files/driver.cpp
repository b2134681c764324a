#include "hdf5/files/driver.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "hdf5/service/file_io.hpp"

namespace hetstage::hdf5 {
namespace {

struct OpenFile : DriverFile {
  Library* library = calling_library;
  File* file = nullptr;
  Descriptor on_disk;
  int fd = -1;
  std::tuple<const File*, dev_t, ino_t> identity;
  Size allocated = 0;

  /// Null for a file on disk.
  Skeleton* skeleton() const { return on_disk ? nullptr : &*file->skeleton; }
};

OpenFile& own(const DriverFile* file) {
  return *static_cast<OpenFile*>(const_cast<DriverFile*>(file));
}

/// HDF5 may call the driver from any of its functions, not only by way of the connector.
template <class Work>
Status attempt(const DriverFile* file, const Work& work) {
  Library* outer = std::exchange(calling_library, own(file).library);
  Status status = 0;
  try {
    work(own(file));
  } catch (...) {
    report_to_library();
    status = -1;
  }
  calling_library = outer;
  return status;
}

void open_descriptor(OpenFile& open, const char* name, unsigned flags) {
  if (open.file && open.file->skeleton) {
    open.identity = {open.file, 0, 0};
  } else {
    const int mode = (flags & access_write ? O_RDWR : O_RDONLY) | O_CLOEXEC |
                     (flags & access_truncate ? O_TRUNC : 0) |
                     (flags & access_create ? O_CREAT : 0) |
                     (flags & access_exclusive ? O_EXCL : 0);
    open.on_disk = Descriptor(open.fd = ::open(name, mode, 0666));
    // h5py picks its exception by the number.
    if (const int error = errno; open.fd < 0) {
      refuse("cannot open ", in_quotes(name), ": errno = ", error, ", ", std::strerror(error));
    }
    // Not a duplicate, which would keep the lock.
    if (open.file && open.file->writing && open.file->comm.is_root() && !open.file->ordinary) {
      open.file->ordinary = Descriptor(::open(name, O_PATH | O_CLOEXEC));
    }
    struct stat status;
    checked(::fstat(open.fd, &status), "fstat");
    open.identity = {nullptr, status.st_dev, status.st_ino};
  }
  if (open.file) open.file->drivers.push_back(&open);
}

/// Programs pass it to `fsync`, so a file in memory has an empty one.
int* descriptor_of(OpenFile& open) {
  if (open.fd >= 0) return &open.fd;
  Descriptor& handle = open.file->handle;
  if (!handle)
    handle = Descriptor(checked(::memfd_create("hetstage", MFD_CLOEXEC), "memfd_create"));
  return &(open.fd = handle.get());
}

Status driver_lock(const DriverFile* file, int how) {
  return attempt(file, [&](OpenFile& open) {
    if (open.on_disk && ::flock(open.fd, how) < 0 && errno == EWOULDBLOCK) {
      refuse("another process has the file locked: errno = ", EWOULDBLOCK);
    }
  });
}

DriverClass driver_class() {
  constexpr int weak_close = 1, metadata = 1, raw_data = 3;
  // Those of HDF5's POSIX driver, but that the name need not be a file's.
  constexpr unsigned long features = 0x1F | 0x1000 | 0x8000;
  return {
      .version = 1,
      .value = 499,
      .name = "hetstage",
      .max_address = (Size{1} << 63) - 1,
      .close_degree = weak_close,
      .open = connector().open_for_driver,
      .close =
          [](DriverFile* file) {
            if (own(file).file) std::erase(own(file).file->drivers, file);
            delete &own(file);
            return 0;
          },
      .compare =
          [](const DriverFile* a, const DriverFile* b) {
            return (own(a).identity > own(b).identity) - (own(a).identity < own(b).identity);
          },
      .query = [](const DriverFile*, unsigned long* flags) { return *flags = features, 0; },
      .get_allocated = [](const DriverFile* file, int) { return own(file).allocated; },
      .set_allocated =
          [](DriverFile* file, int, Size end) {
            if (Skeleton* skeleton = own(file).skeleton()) skeleton->allocated_bytes = end;
            return own(file).allocated = end, 0;
          },
      .get_size =
          [](const DriverFile* file, int) {
            Size size = no_address;
            attempt(file, [&](OpenFile& open) {
              size = open.skeleton() ? open.skeleton()->size() : size_of(open.fd);
            });
            return size;
          },
      .get_handle =
          [](DriverFile* file, Hid, void** fd) {
            return attempt(file, [&](OpenFile& open) { *fd = descriptor_of(open); });
          },
      .read =
          [](DriverFile* file, int, Hid, Size at, std::size_t size, void* to) {
            return attempt(file, [&](OpenFile& open) {
              open.skeleton() ? open.skeleton()->read(at, to, size)
                              : read_at(open.fd, at, to, size);
            });
          },
      .write =
          [](DriverFile* file, int, Hid, Size at, std::size_t size, const void* from) {
            return attempt(file, [&](OpenFile& open) {
              open.skeleton() ? open.skeleton()->write(at, from, size)
                              : write_at(open.fd, at, from, size);
            });
          },
      .truncate =
          [](DriverFile* file, Hid, bool) {
            return attempt(file, [](OpenFile& open) {
              if (open.skeleton()) return open.skeleton()->resize(open.allocated);
              checked(::ftruncate(open.fd, open.allocated), "ftruncate");
            });
          },
      .lock = [](DriverFile* file,
                 bool write) { return driver_lock(file, (write ? LOCK_EX : LOCK_SH) | LOCK_NB); },
      .unlock = [](DriverFile* file) { return driver_lock(file, LOCK_UN); },
      .free_lists = {metadata, metadata, metadata, raw_data, raw_data, metadata, metadata},
  };
}

}  // namespace

DriverFile* attach_driver(File* file, const char* path, unsigned flags) {
  auto open = std::make_unique<OpenFile>();
  open->file = file;
  open_descriptor(*open, path, flags);
  return open.release();
}

Hid default_driver() { return h5().H5Pget_driver(h5().constant("H5P_LST_FILE_ACCESS_ID_g")); }

LinksWithDriver::LinksWithDriver(void* from, const Location& location)
    : outer_(std::exchange(connector().origin, {from, location.id_type})) {
  if (connector().files.empty() || location.how != Location::by_name ||
      location.access_list == h5().constant("H5P_LST_LINK_ACCESS_ID_g")) {
    return;
  }
  programs_ = Id(h5().H5Pget_elink_fapl(location.access_list));
  if (!programs_ || h5().H5Pget_driver(programs_) != default_driver()) return;
  // HDF5 has noted which list to use, so a copy would not do.
  ok(h5().H5Pset_elink_fapl(location.access_list, with_driver(programs_)));
  link_access_ = location.access_list;
}

LinksWithDriver::~LinksWithDriver() {
  connector().origin = outer_;
  if (!programs_) return;
  const Hid errors = h5().H5Eget_current_stack();
  if (link_access_) h5().H5Pset_elink_fapl(link_access_, programs_);
  programs_ = {};
  h5().H5Eset_current_stack(errors);
}

Id with_driver(Hid access_list) {
  if (!h5().driver) {
    const DriverClass callbacks = driver_class();
    h5().driver = ok(h5().H5FDregister(&callbacks));
  }
  Id copy(h5().H5Pcopy(access_list));
  ok(h5().H5Pset_driver(copy, h5().driver, nullptr));
  return copy;
}

}  // namespace hetstage::hdf5
