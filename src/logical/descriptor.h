// What the metadata says about one logical table, and the rules for changing it.
//
// Rows that were encoded under any version of a descriptor read rightly under every later one:
//  1. A tag keeps its number and its type for ever, and new tags are nullable.
//  2. A field keeps its slots, and a dropped field's are never used again by this table.
//  3. A field that is widened gains a slot. Whoever writes the field empties the earlier ones.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/types.h"
#include "table/schema/layout.h"
#include "tarn/logical.h"

namespace tarn::logical {

inline constexpr size_t kMaxNameBytes = 1024;
inline constexpr size_t kMaxColumns = 4000;

/// Where a column's values are stored.
struct Place {
  SemanticType semantic_type = SemanticType::kField;
  int32_t tag = -1;  ///< A tag's number within `__key`.
  std::string slot;  ///< A field's physical column; empty until one is assigned.
  std::vector<std::string> earlier_slots;  ///< Of narrower types, for the rows from before.

  bool operator==(const Place& other) const = default;
};

struct Descriptor {
  int64_t id = 0;  ///< 0 until one is assigned.
  std::string name;
  std::vector<Field> fields;  ///< By rising id.
  std::vector<Place> places;  ///< One per field.
  OptionMap options;
  std::vector<std::string> retired_slots;

  // These follow from the members above, and index them.
  Columns tags;  ///< By number.
  int time = -1;

  static Result<Descriptor> Define(std::string_view name, const TableDefinition& definition);

  /// Adds a column. It is made nullable, since the stored rows lack it.
  Status Add(Field field, SemanticType semantic_type);
  Status Alter(const SchemaChange& change);

  /// Sets `tags` and `time`. False if the places contradict each other.
  bool Index();

  /// The column with this name, or -1.
  int Find(std::string_view column) const;
  Result<Columns> Resolve(std::span<const std::string> names) const {
    return ResolveColumns(fields, names);
  }

  bool InKey(int column) const { return places[column].semantic_type != SemanticType::kField; }
  bool IsTag(int column) const { return places[column].semantic_type == SemanticType::kTag; }
  bool IsWidened(int column) const { return !places[column].earlier_slots.empty(); }
  /// Whether no one physical column holds the column's values.
  bool NeedsDecoding(int column) const { return IsTag(column) || IsWidened(column); }
  Columns Key() const;  ///< The tags, then the time.
  /// The physical column that takes a column's new values; and, without repeats, all those that
  /// hold several columns.
  std::string_view StoredIn(int column) const;
  std::vector<std::string> StoredIn(std::span<const int> columns) const;
  SchemaPtr SchemaOf(std::span<const int> columns, bool all_nullable = false) const;
  TableDefinition Definition() const;
  bool SameColumns(const Descriptor& other) const {
    return fields == other.fields && places == other.places;
  }
};

using DescriptorPtr = std::shared_ptr<const Descriptor>;

/// `what` is such as "a label".
Status CheckName(std::string_view what, std::string_view name);
/// The type of the slots that can hold a field of this type. Both have one Arrow type.
Type SlotType(Type type);

/// The value of kRetentionOption, if it is set. kInvalid for a bad value or any other option.
Result<std::optional<std::chrono::milliseconds>> RetentionOf(const OptionMap& options);

/// Moves kRetentionOption, if it is set, out of `options`. The rest are the physical table's.
OptionMap TakeRetention(OptionMap& options);

// The physical table starts with these columns, which are its key.
inline constexpr int kIdPosition = 0;
inline constexpr int kKeyPosition = 1;
inline constexpr int kTimePosition = 2;
inline constexpr const char* kIdColumn = "__table_id";
inline constexpr const char* kKeyColumn = "__key";
inline constexpr const char* kTimeColumn = "__time";

}  // namespace tarn::logical
