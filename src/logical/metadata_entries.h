// Descriptors as the metadata table's keys and values. The values are JSON, or decimal ids.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "logical/descriptor.h"

namespace tarn::logical {

struct Entry {
  std::string key;
  std::string value;

  bool operator==(const Entry& other) const = default;
};

/// Every entry that stands for the table. The first is that of its name.
std::vector<Entry> EntriesOf(const Descriptor& table);

/// The `__options_<id>` entry.
Entry OptionsEntry(const Descriptor& table);

/// Adds what a `__column_` or `__options_` entry says. After the last, call FinishReading().
Status ReadEntry(const Entry& entry, Descriptor& table);
Status FinishReading(Descriptor& table);

}  // namespace tarn::logical
