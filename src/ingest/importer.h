// Takes opened files into a table.
//
// A table is created, or its columns changed, only after every value is known to fit, so bad input
// leaves no trace. If storage or the user stops the import after that, the change is undone.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "ingest/destination.h"
#include "ingest/plan.h"

namespace tarn::ingest {

class Importer {
 public:
  /// Checks the options, against the table if there is one. `options` must outlive the importer.
  static Result<Importer> Open(Destination destination, const ImportOptions& options,
                               const Runtime& runtime);

  /// With which to open the sources.
  const std::shared_ptr<Settings>& settings() const { return settings_; }

  /// Writes the sources as one commit.
  Result<CommitSummary> Load(std::span<const SourcePtr> sources);

  /// After the last Load().
  Result<ImportSummary> Finish();

 private:
  Importer(Destination destination, const ImportOptions& options)
      : destination_(std::move(destination)), options_(&options) {}

  Status OpenTable();
  Status CheckAgreement() const;
  Status CheckSources(std::span<const SourcePtr> sources);
  PlanRules RulesFor(std::span<const SourcePtr> sources) const;
  Result<CommitSummary> TryLoad(std::span<const SourcePtr> sources);
  Result<CommitSummary> DryRun(std::span<const SourcePtr> sources, Plan plan) const;
  Status ChangeTable(const Plan& plan);
  void UndoChange(const Plan& plan);
  Result<CommitSummary> ReportRejectsOf(std::span<const SourcePtr> sources) const;
  Status ReadRows(Source& source, const std::vector<Target>& targets,
                  const std::function<Status(const BatchPtr&)>& visit) const;
  Result<CommitSummary> Write(const std::shared_ptr<Table>& table,
                              std::span<const SourcePtr> sources, const Plan& plan) const;
  Result<CommitSummary> WriteChanges(const std::shared_ptr<Table>& table,
                                     std::span<const SourcePtr> sources, const Plan& plan) const;
  void ExplainLackOfRows(std::span<const SourcePtr> sources, const CommitSummary& commit) const;
  void Record(const Plan& plan, const CommitSummary& commit);

  Destination destination_;
  const ImportOptions* options_;
  std::shared_ptr<Settings> settings_;
  std::shared_ptr<Table> table_;  // Null until it exists.
  TableDefinition definition_;    // Without a schema until then.
  std::string source_table_;
  std::vector<std::string> deferred_;
  ImportSummary summary_;
};

}  // namespace tarn::ingest
