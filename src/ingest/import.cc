#include "tarn/import.h"

#include <absl/strings/strip.h>

#include <algorithm>

#include "catalog/address.h"
#include "catalog/rest_catalog.h"
#include "ingest/folder_source.h"
#include "ingest/importer.h"
#include "ingest/running_feed.h"
#include "util/text.h"

namespace tarn {

Result<CommitEvery> CommitEvery::Parse(std::string_view text) {
  CommitEvery every;
  for (const std::string& part : SplitList(text)) {
    const std::string_view count = absl::StripSuffix(absl::StripSuffix(part, "rows"), "row");
    const std::optional<int64_t> rows = ParseInt(TrimSpaces(count));
    const auto time = rows ? std::nullopt : ParseDuration(part);
    if (rows > 0 && !every.rows) {
      every.rows = rows;
    } else if (time && !every.time) {
      every.time = time;
    } else {
      every = {};
      break;
    }
  }
  if (every.rows || every.time) return every;
  return Invalid("--commit-every takes a time such as 5s, a number of rows, or both, not {}",
                 Quote(text));
}

Result<ImportSummary> Import(std::string_view table_uri, std::span<const std::string> files,
                             const ImportOptions& options, const Runtime& runtime) {
  const ingest::Destination plain{
      .open = [&] { return Table::Open(table_uri, runtime); },
      .create = [&](const TableDefinition& it) { return Table::Create(table_uri, it, runtime); },
      .drop = [&] { return Table::Drop(table_uri, runtime); }};
  const ingest::Destination in_catalog{
      .open = [&] { return OpenTable(table_uri, runtime); },
      .create = [&](const TableDefinition& it) { return CreateTable(table_uri, it, runtime); },
      .drop = [&] { return DropTable(table_uri, runtime); }};
  return ingest::ImportTo(IsCatalogAddress(table_uri) ? in_catalog : plain, files, options,
                          runtime);
}

Result<ImportSummary> ingest::ImportTo(const Destination& destination,
                                       std::span<const std::string> files,
                                       const ImportOptions& options, const Runtime& runtime) {
  if (files.empty())
    return Invalid("there is no file to import; name one, or - for standard input");
  if (std::ranges::count(files, "-") > 1) return Invalid("standard input can be read only once");
  if (options.commit_every && files.size() > 1) {
    return Invalid("--commit-every takes one input; join the files with cat");
  }
  ARROW_ASSIGN_OR_RAISE(auto importer, ingest::Importer::Open(destination, options, runtime));
  if (options.commit_every) {
    ARROW_RETURN_NOT_OK(ingest::ImportRunningFeed(files[0], options, importer));
    return importer.Finish();
  }
  importer.settings()->stop = options.stop;
  std::vector<ingest::SourcePtr> sources;
  for (const std::string& file : files) {
    ARROW_ASSIGN_OR_RAISE(const auto opened, ingest::OpenFileOrFolder(file, importer.settings()));
    sources.insert(sources.end(), opened.begin(), opened.end());
  }
  ARROW_RETURN_NOT_OK(importer.Load(sources));
  return importer.Finish();
}

}  // namespace tarn
