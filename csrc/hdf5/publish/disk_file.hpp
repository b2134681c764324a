#pragma once

// The ordinary file that is left for datasets in the modes `both` and `file`.

#include "hdf5/datasets/dataset_list.hpp"

namespace hetstage::hdf5 {

/// Makes it at `path`, with none of the `datasets` that are in the mode `memory`.
void write_ordinary_file(const File& file, const std::vector<ListedDataset>& datasets,
                         const std::string& path);

/// Its two halves. The file is to have `size_bytes` before any elements are added.
void write_skeleton(Skeleton& image, Size size_bytes, const std::string& path);
void fill_ordinary_file(const File& file, const std::vector<ListedDataset>& datasets,
                        const std::string& path);

/// Gives it a time of its own: the kernel's clock is too coarse to tell two states apart.
void touch(const std::string& path);

}  // namespace hetstage::hdf5
