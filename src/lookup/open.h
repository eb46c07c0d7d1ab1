// The lookup layer's entry points.
#pragma once

#include <memory>

#include "table/metadata/store.h"
#include "tarn/lookup.h"

namespace tarn {

class Refresher;

Result<std::shared_ptr<Lookup>> OpenLookup(std::shared_ptr<TableStore> store,
                                           const LookupOptions& options);

/// A range of a table's keys that is looked up as a table of its own.
struct LookupScope {
  Predicate keys;  ///< On key columns only.
  /// The table that says what the scope's columns mean; see Refresher::metadata_stamp().
  std::shared_ptr<TableStore> metadata;
};

/// The stored rows behind a Lookup that translates keys and rows. That one must know the state of
/// the metadata before it translates a key, so Probe() and ProbeOne() are also offered in steps.
class ScopedLookup : public Lookup {
 public:
  /// Refreshes if that is due. Returns whether keys may be answered; never false with Wait::kYes.
  virtual Result<bool> CatchUp(Wait wait) = 0;

  // After CatchUp() gave true.
  virtual const Refresher& refresher() const = 0;
  virtual Result<LookupResult> ProbeCurrent(const arrow::ArrayVector& keys, Wait wait) = 0;
  virtual Result<Outcome> ProbeOneCurrent(std::span<const Cell> key, LookupRow& row, Wait wait) = 0;

  /// ShareOf() for a batch of one key.
  virtual Result<int32_t> ShareOfBatch(const arrow::ArrayVector& key, int32_t count) const = 0;

  /// After CatchUp() gave false.
  virtual Result<LookupResult> LeavePending(const arrow::ArrayVector& keys) const = 0;
};

/// `options` has no condition, and keys must be in the scope. All scopes that follow one table by
/// its primary key share a Refresher, so their number adds nothing to a commit or to a refresh.
/// `earlier` is as in Refresher::FirstView().
Result<std::shared_ptr<ScopedLookup>> OpenScopedLookup(std::shared_ptr<TableStore> store,
                                                       LookupOptions options, LookupScope scope,
                                                       const Refresher* earlier);

}  // namespace tarn
