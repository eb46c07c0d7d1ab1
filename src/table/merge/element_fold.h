// The aggregate functions over the elements of arrays and maps: collect, merge_map, nested_update.
//
// They give the elements that Java gives. Where Java's order is that of a hash table, an element
// here keeps the place at which it, or its key, first appeared.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <vector>

#include "table/schema/merge_rules.h"
#include "util/gather.h"

namespace tarn {

/// Works on cells of its sources, and on one *open* result, which is a cell of source number
/// `sources.size()`. That is a list of references to elements and grows in place, so a key costs
/// time in proportion to its elements however many versions bring them. A null cell is `RowRef()`.
class ElementFold {
 public:
  /// `field` and `rule` must outlive it.
  ElementFold(const Field& field, const ColumnRule& rule, std::span<const ArrayPtr> sources);

  /// These return one of their arguments or the open result, which they may replace.
  Result<RowRef> Add(RowRef first, RowRef second);
  Result<RowRef> Retract(RowRef from, RowRef retracted);

  /// Makes the open result a row of Finish().
  void Keep();
  Result<ArrayPtr> Finish() const;

 private:
  using Elements = std::vector<RowRef>;  // Rows of `elements_`.

  RowRef open_cell() const;
  bool IsOpen(RowRef cell) const { return cell.source == lists_.size(); }
  int64_t SizeOf(RowRef cell) const;
  Elements ElementsOf(RowRef cell) const;

  std::string IdentityOf(RowRef element) const;
  Result<bool> IsLeftOut(RowRef element) const;
  bool IsOlder(RowRef element, RowRef other) const;

  Status Open(RowRef cell);
  Status Insert(std::span<const RowRef> elements, int64_t most);

  const Field* field_;
  const ColumnRule* rule_;
  const NestedRule* nested_;
  bool is_unique_;  // Whether a result has one element for each identity.
  std::vector<ArrayPtr> lists_;
  std::vector<ArrayPtr> elements_;  // For each of those; a map's are its entries.

  Elements open_;
  absl::flat_hash_map<std::string, size_t> places_;  // In `open_`, by identity, if `is_unique_`.
  Elements kept_;
  std::vector<int32_t> kept_offsets_ = {0};
};

/// kInvalid, naming the row, if a value would make every later merge of its key fail.
Status CheckNestedKeys(const Field& field, const ColumnRule& rule, const ArrayPtr& values);

}  // namespace tarn
