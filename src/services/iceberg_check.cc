// Looking for damage in the files that Iceberg's readers would open. It reads past every cache.

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "services/iceberg.h"
#include "services/iceberg_folder.h"
#include "table/schema/iceberg_rules.h"
#include "util/packed.h"
#include "util/parallel.h"

namespace tarn {
namespace iceberg {
namespace {

using Damage = CheckReport::Damage;

Damage Mendable(std::string path, std::string_view problem) {
  return {
      std::move(path),
      Format("{}; Iceberg's readers need it, and `tarn maintain --full` makes it again", problem)};
}

// A vector's name ends with the checksum of its file.
Status CheckPuffin(const std::string& path, std::string_view bytes) {
  const bool is_whole = path.ends_with(Format("-{:016x}.puffin", Checksum(bytes)));
  return is_whole ? Status::OK() : Corrupt("it fails its checksum");
}

class DamageFinder {
 public:
  explicit DamageFinder(const Folder& folder) : folder_(folder) {}

  // In the files that no earlier call has seen.
  Result<std::vector<Damage>> Visit(const ListedSnapshot& snapshot) {
    std::vector<ManifestFile> list;
    ARROW_RETURN_NOT_OK(ReadEach({snapshot.list}, [&](size_t, std::string_view bytes) {
      return DecodeList(bytes).Value(&list);
    }));
    std::vector<std::string> manifests;
    for (const ManifestFile& manifest : list) manifests.push_back(manifest.path);
    std::vector<std::vector<std::string>> vectors(list.size());
    ARROW_RETURN_NOT_OK(ReadEach(manifests, [&](size_t i, std::string_view bytes) -> Status {
      ARROW_ASSIGN_OR_RAISE(const std::vector<Entry> entries, DecodeEntries(bytes));
      if (list[i].content == Content::kData) return Status::OK();
      for (const Entry& entry : entries) vectors[i].push_back(entry.path);
      return Status::OK();
    }));
    for (const std::vector<std::string>& paths : vectors) {
      ARROW_RETURN_NOT_OK(ReadEach(
          paths, [&](size_t i, std::string_view bytes) { return CheckPuffin(paths[i], bytes); }));
    }
    return std::exchange(found_, {});
  }

  // So that a later snapshot that needs these files is asked about them too.
  void Forget() { seen_.clear(); }

 private:
  // Side by side. It fails only for what says nothing about a file.
  Status ReadEach(const std::vector<std::string>& paths,
                  absl::FunctionRef<Status(size_t, std::string_view)> check) {
    std::vector<size_t> unseen;
    for (size_t i = 0; i < paths.size(); ++i) {
      if (seen_.insert(paths[i]).second) unseen.push_back(i);
    }
    std::vector<Status> outcomes(unseen.size());
    ARROW_RETURN_NOT_OK(ParallelFor(*folder_.store().requests(), unseen.size(), [&](size_t i) {
      const Result<std::string> bytes = folder_.store().storage().Read(paths[unseen[i]]);
      if (!bytes.ok() && !Is(bytes.status(), ErrorKind::kNotFound)) return bytes.status();
      outcomes[i] = bytes.ok() ? check(unseen[i], *bytes) : NotFound("it is missing");
      return Status::OK();
    }));
    for (size_t i = 0; i < unseen.size(); ++i) {
      if (!outcomes[i].ok()) found_.push_back(Mendable(paths[unseen[i]], outcomes[i].message()));
    }
    return Status::OK();
  }

  const Folder& folder_;
  absl::flat_hash_set<std::string> seen_;
  std::vector<Damage> found_;
};

// Its files may be deleted as soon as it is not.
Result<bool> IsStillListed(const Folder& folder, const ListedSnapshot& snapshot) {
  ARROW_ASSIGN_OR_RAISE(const Head head, folder.ReadHead());
  const std::optional<Metadata>& now = head.version->metadata;
  return now && (std::ranges::count(now->recent, snapshot.list, &ListedSnapshot::list) > 0 ||
                 std::ranges::count(now->older, snapshot.list, &ListedSnapshot::list) > 0);
}

}  // namespace
}  // namespace iceberg

Result<std::vector<CheckReport::Damage>> FindIcebergDamage(
    const std::shared_ptr<TableStore>& store) {
  using iceberg::Damage;
  std::vector<Damage> damage;
  if (!HasIceberg(*store->LastSeenLayout())) return damage;
  const iceberg::Folder folder(store);
  const Result<iceberg::Head> head = folder.ReadHead();
  if (Is(head.status(), ErrorKind::kUnsupported)) {
    return std::vector<Damage>{{folder.path(), head.status().message()}};
  }
  ARROW_RETURN_NOT_OK(head);
  const iceberg::Version& version = *head->version;
  // What has yet to be published here is a lag, and no damage.
  if (!head->hint || (version.metadata && !folder.IsShownBy(version))) return damage;
  if (!version.metadata) {
    damage.push_back(iceberg::Mendable(folder.HintPath(), "it names no version that can be read"));
    return damage;
  }
  iceberg::DamageFinder finder(folder);
  for (const auto* listed : {&version.metadata->older, &version.metadata->recent}) {
    for (const iceberg::ListedSnapshot& snapshot : *listed) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<Damage> found, finder.Visit(snapshot));
      if (found.empty()) continue;
      ARROW_ASSIGN_OR_RAISE(const bool is_listed, iceberg::IsStillListed(folder, snapshot));
      if (is_listed) {
        damage.insert(damage.end(), found.begin(), found.end());
      } else {
        finder.Forget();
      }
    }
  }
  return damage;
}

Status MendIceberg(const std::shared_ptr<TableStore>& store) {
  ARROW_ASSIGN_OR_RAISE(const auto damage, FindIcebergDamage(store));
  return damage.empty() ? Status::OK() : PublishIceberg(store, {.rebuild = true});
}

}  // namespace tarn
