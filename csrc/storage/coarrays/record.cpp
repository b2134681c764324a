#include "storage/coarrays/record.hpp"

#include <sstream>
#include <stdexcept>

#include "storage/coarrays/digest.hpp"

namespace hetstage::coarrays {
namespace {

constexpr std::string_view title = "hetstage coarrays ";
constexpr std::string_view version = "1";

std::string with_checksum(const std::string& body) {
  return body + "end " + std::to_string(digest(std::as_bytes(std::span(body)))) + "\n";
}

}  // namespace

std::string Record::text() const {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << title << version << "\nimage " << image << " of " << images << "\nmode " << mode << '\n';
  for (const Checkpoint& checkpoint : checkpoints) {
    out << "checkpoint " << checkpoint.number << ' ' << checkpoint.run << ' ' << checkpoint.build
        << '\n';
    for (const Entry& e : checkpoint.entries)
      out << "coarray " << e.key << ' ' << e.shape << ' ' << e.size_bytes << ' ' << e.file << ' '
          << e.offset << ' ' << e.segment_bytes << ' ' << e.copy << ' ' << e.digest << '\n';
  }
  return with_checksum(out.str());
}

Record Record::parse(const std::string& text, const std::string& path) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  Record record;
  std::string word, its_version;
  in >> word >> word >> its_version;
  if (text.starts_with(title) && in.good() && its_version != version)
    throw std::runtime_error(path + " has the format " + its_version.substr(0, 20) +
                             ", and this hetstage reads only " + std::string(version) +
                             ". Use the hetstage that wrote it.");
  in >> word >> record.image >> word >> record.images >> word >> record.mode;
  while (in >> word) {
    if (word == "checkpoint") {
      Checkpoint& checkpoint = record.checkpoints.emplace_back();
      in >> checkpoint.number >> checkpoint.run >> checkpoint.build;
    } else if (word == "coarray" && !record.checkpoints.empty()) {
      Entry& e = record.checkpoints.back().entries.emplace_back();
      in >> e.key >> e.shape >> e.size_bytes >> e.file >> e.offset >> e.segment_bytes >> e.copy >>
          e.digest;
    }
  }
  if (record.checkpoints.empty() || record.text() != text)
    throw std::runtime_error(path +
                             " is cut short, damaged or no record of coarrays. Put a good copy of "
                             "the folder back, or start anew in another.");
  return record;
}

}  // namespace hetstage::coarrays
