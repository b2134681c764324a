#pragma once

// The connector's callbacks for datasets, and for objects of any kind.

#include "hdf5/files/file.hpp"

namespace hetstage::hdf5 {

void* create_dataset(void* parent, const Location* location, const char* name, Hid linking,
                     Hid type, Hid space, Hid creation, Hid access, Hid transfer, void**);
Status read_datasets(std::size_t count, void** datasets, Hid* memory_types, Hid* memory_spaces,
                     Hid* file_spaces, Hid transfer, void** buffers, void**);
Status write_datasets(std::size_t count, void** datasets, Hid* memory_types, Hid* memory_spaces,
                      Hid* file_spaces, Hid transfer, void** buffers, void**);
Status on_dataset_get(void* dataset, AnyOperation* operation, Hid transfer, void**);
Status on_dataset_specific(void* dataset, AnyOperation* operation, Hid transfer, void**);
Status on_dataset_optional(void* dataset, AnyOperation* operation, Hid transfer, void**);

Status on_group_specific(void* group, AnyOperation* operation, Hid transfer, void**);
Status create_link(AnyOperation* operation, void* at, const Location* location, Hid creation,
                   Hid access, Hid transfer, void**);
Status move_link(void* from, const Location* from_location, void* to, const Location* to_location,
                 Hid creation, Hid access, Hid transfer, void**);
Status on_link_specific(void* from, const Location* location, AnyOperation* operation, Hid transfer,
                        void**);
Status on_object_specific(void* from, const Location* location, AnyOperation* operation,
                          Hid transfer, void**);
Status copy_object(void* from, const Location* from_location, const char* from_name, void* to,
                   const Location* to_location, const char* to_name, Hid copying, Hid linking,
                   Hid transfer, void**);

}  // namespace hetstage::hdf5
