// Paimon's aggregate functions over one column of some version batches.
#pragma once

#include <memory>
#include <vector>

#include "format/value.h"
#include "table/merge/element_fold.h"
#include "table/schema/merge_rules.h"
#include "util/gather.h"

namespace tarn {

/// Folds one key at a time. The running result is a reference to a source's cell, or to a value
/// computed here, so functions that only choose never look at values and work on any type.
class ColumnFold {
 public:
  /// `field` and `rule` must outlive it.
  ColumnFold(const Field& field, const ColumnRule& rule, std::vector<ArrayPtr> sources);

  const ColumnRule& rule() const { return *rule_; }
  bool IsNull(RowRef cell) const;
  Value Get(RowRef cell) const;

  /// The running result, which starts as null.
  RowRef current() const { return current_; }
  void Set(RowRef cell) { current_ = cell; }

  /// With `older`, the input counts as coming before all that has been added.
  Status Add(RowRef input, bool older = false);
  Status Retract(RowRef input);

  /// Ends a key, with or without a row in the result.
  void Emit();
  void Reset();

  Result<ArrayPtr> Finish();

 private:
  RowRef OrNull(RowRef cell) const { return IsNull(cell) ? RowRef() : cell; }
  Status Combine(RowRef first, RowRef second);
  Status Store(Result<Value> value);

  const Field* field_;
  const ColumnRule* rule_;
  std::vector<ArrayPtr> sources_;
  std::vector<Value> computed_;            // Acts as source number sources_.size().
  std::unique_ptr<ElementFold> elements_;  // In its place, if the function merges elements.
  std::vector<RowRef> results_;
  RowRef current_;
  bool started_ = false;  // Whether a first value has been taken.
};

}  // namespace tarn
