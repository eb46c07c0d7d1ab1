#include <arrow/record_batch.h>

#include <filesystem>

#include "storage/path.h"
#include "support/tier_fixture.h"
#include "table/merge/versions.h"
#include "table/read/bucket.h"
#include "table/write/commit.h"
#include "table/write/file_writer.h"

namespace tarn {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class CheckTest : public TierTest {
 protected:
  // With cold and hot data, a changelog, deletion vectors, a tag and old snapshots.
  std::shared_ptr<Table> CreateWithEveryKindOfFile() const {
    auto table = Create(
        {{"bucket", "1"}, {"deletion-vectors.enabled", "true"}, {"changelog-producer", "input"}});
    Must(table->Upsert(Rows(0, 300, "a")));
    Must(table->AddTag("first", ""));
    Must(table->maintenance()->Compact({}));
    Must(table->Upsert(Rows(0, 3, "b")));
    return table;
  }

  void Overwrite(const std::string& path, std::string_view bytes) const {
    Must(memory_->Put(path, bytes, Storage::Durability::kDurable));
  }

  // What check says, or the error that stops it.
  std::string Findings() const {
    const auto table = Table::Open(kTable, runtime_);
    const auto report = table.ok() ? (*table)->Check() : table.status();
    if (!report.ok()) return report.status().message();
    std::string text;
    for (const auto& [path, problem] : report->damage) text += Format("{}: {}\n", path, problem);
    return text;
  }

  Result<std::vector<std::string>> TryScan(const std::string& where) const {
    ARROW_ASSIGN_OR_RAISE(const auto table, Table::Open(kTable, runtime_));
    ARROW_ASSIGN_OR_RAISE(const auto reader, table->Scan({.where = where}));
    ARROW_ASSIGN_OR_RAISE(const auto batches, reader->ToRecordBatches());
    return Lines(StreamOf(batches));
  }

  TableView View() const { return Must(CurrentView(Must(TableStore::Open(kTable, runtime_)))); }
};

TEST_F(CheckTest, FindsAForkOrAStraySnapshotAndSaysHowToMendIt) {
  const auto table = Create({{"write-only", "true"}});
  for (int k = 0; k < 2; ++k) Must(table->Upsert(Rows(k, k + 1, "a")));
  const auto stalled = memory_->Clone();  // A writer that commits its own snapshot 3 much later.
  Must(Must(Table::Open(kTable, {.storage = stalled}))->Upsert(Rows(9, 10, "late")));
  for (int k = 2; k < 5; ++k) Must(table->Upsert(Rows(k, k + 1, "a")));
  const auto path_of = [](int id) { return kSnapshotFiles.Path(kTable, id); };
  for (int id = 1; id <= 3; ++id) Must(memory_->Delete(path_of(id)));
  for (const auto& [path, bytes] : stalled->Files()) {
    if (path == path_of(3) || path.find("/snapshot/") == std::string::npos) Overwrite(path, bytes);
  }
  EXPECT_THAT(Findings(),
              AllOf(HasSubstr("snapshot-3: is not the snapshot that snapshot 4 followed"),
                    HasSubstr("tarn scan TABLE --at 3")));
  Must(memory_->Delete(path_of(4)));
  EXPECT_THAT(Findings(),
              AllOf(HasSubstr("snapshot-4: is missing"), HasSubstr("move snapshot-3 and LATEST")));
  for (const std::string& path : {path_of(3), std::string(kTable) + "/snapshot/LATEST"})
    Must(memory_->Delete(path));
  EXPECT_EQ(Findings(), "");
}

TEST_F(CheckTest, NamesEachKindOfFileWhenItIsCutShortOrGone) {
  const auto table = CreateWithEveryKindOfFile();
  ASSERT_THAT(Damage(*table), IsEmpty());
  const std::string latest = Format("snapshot-{}", Must(table->Log()).back().id);
  for (const char* kind :
       {"s3://", "/bucket-0/data-", "/changelog-", "/index/", "/index-manifest-"}) {
    ASSERT_THAT(Stored(kind), testing::Not(IsEmpty())) << kind;
  }
  for (const auto& [path, bytes] : memory_->Files()) {
    if (path.starts_with("/lake/t/tarn/") || path.ends_with("EST")) continue;  // Caches and hints.
    Overwrite(path, std::string_view(bytes).substr(0, bytes.size() / 2));
    EXPECT_THAT(Findings(), HasSubstr(path)) << "cut short";
    Must(memory_->Delete(path));
    // Without these, it is just a table with less history.
    if (!path.ends_with("snapshot-1") && !path.ends_with(latest) && !path.ends_with("tag-first")) {
      EXPECT_THAT(Findings(), HasSubstr(BaseName(path))) << "gone";
    }
    Overwrite(path, bytes);
  }
}

TEST_F(CheckTest, FindsEveryFlippedBitThatWouldChangeAScan) {
  const auto table = CreateWithEveryKindOfFile();
  const std::string where = "k >= 1 AND v <= 'b'";
  const auto rows = Must(TryScan(where));
  const auto random = Random::Seeded(1);
  for (const auto& [path, bytes] : memory_->Files()) {
    // Paimon's JSON files have no checksum, so a flip there may give another valid table.
    if (bytes.starts_with('{') || bytes.empty()) continue;
    for (int flip = 0; flip < (path.starts_with("s3://") ? 150 : 10); ++flip) {
      std::string damaged = bytes;
      const size_t at = random->Next() % bytes.size();
      damaged[at] = static_cast<char>(damaged[at] ^ (1 << (random->Next() % 8)));
      Overwrite(path, damaged);
      const auto scanned = TryScan(where);
      if (!scanned.ok() || *scanned != rows) {
        EXPECT_THAT(Findings(), HasSubstr(path)) << "byte " << at << ": " << scanned.status();
      }
    }
    Overwrite(path, bytes);
  }
}

TEST_F(CheckTest, HoldsFilesAgainstTheirManifestEntries) {
  const auto table = Create({{"bucket", "1"}});
  Must(table->Upsert(Rows(0, 10, "a")));
  Must(table->Upsert(Rows(5, 20, "b")));
  const auto start = memory_;
  using Lie = std::function<void(DataFileMeta & file, const DataFileMeta& other)>;
  const std::vector<std::pair<Lie, std::string>> lies = {
      {[](auto& file, const auto&) { ++file.rows; }, "has 10 rows"},
      {[](auto& file, const auto&) { ++file.size; }, "bytes"},
      {[](auto& file, const auto&) { file.delete_rows = 1; }, "retractions"},
      {[](auto& file, const auto&) { --file.max_sequence; }, "_SEQUENCE_NUMBER"},
      {[](auto& file, const auto&) { file.extra_files = {"lost.index"}; }, "lost.index"},
      {[](auto& file, const auto& other) { file.min_key = other.min_key; }, "first and last keys"},
      {[](auto& file, const auto& other) { file.key_stats = other.key_stats; }, "_KEY_k"},
      {[](auto& file, const auto& other) { file.value_stats = other.value_stats; }, "outside"}};
  for (const auto& [lie, finding] : lies) {
    Use(start->Clone());
    const TableView view = View();
    const auto live = Must(view.store->manifests().LiveFiles(*Must(view.store->history().Latest()),
                                                             {{std::string(12, '\0')}}));
    ManifestEntry removed = live.at(0);
    removed.kind = EntryKind::kDelete;
    ManifestEntry added = live.at(0);
    DataFileMeta meta = *added.file;
    meta.level = 1;
    lie(meta, *live.at(1).file);
    added.file = std::make_shared<DataFileMeta>(meta);
    Must(Commit(view, {.entries = {removed, added}}, {.kind = CommitKind::kCompact}));
    EXPECT_THAT(Findings(), HasSubstr(finding));
  }
}

TEST_F(CheckTest, FindsKeysOutOfOrder) {
  const auto table = Create({{"bucket", "1"}});
  const TableView view = View();
  Changes changes;
  const BatchPtr versions = BatchOf(VersionSchema(*view.layout, view.layout->all_columns),
                                    R"([[1, "a", 0, 0], [3, "a", 1, 0], [2, "a", 2, 0]])");
  Must(WriteFiles(view, {.bucket = {std::string(12, '\0'), 0}, .total_buckets = 1},
                  StreamOf({versions}), changes));
  Must(Commit(view, changes, {}));
  EXPECT_THAT(Damage(*table), ElementsAre(AllOf(HasSubstr("data-"), HasSubstr("key in row 2"))));
}

TEST_F(CheckTest, TakesNeitherLeftoversNorExpiryForDamage) {
  const auto table = CreateWithEveryKindOfFile();
  for (const char* path :
       {"/bucket-0/data-x.parquet", "/manifest/manifest-x", "/snapshot/.tmp-x"}) {
    Overwrite(kTable + std::string(path), "a killed writer's");
  }
  const auto start = memory_;
  bool expired = true;
  for (int64_t call = 1; expired; call += 3) {
    Use(start->Clone());
    expired = false;
    const auto checked = Open();
    spy_->Reset();
    spy_->Before([&](const StorageCall& now) {
      if (now.number != call) return Status::OK();
      expired = true;
      Must(Open()->Upsert(Rows(0, 300, "c")));
      Must(Open()->RemoveTag("first"));
      MaintainLongAfter(*Open());
      return Status::OK();
    });
    EXPECT_THAT(Damage(*checked), IsEmpty()) << "at call " << call;
  }
}

TEST(CheckReferenceTablesTest, FindsNoDamageInWhatOtherEnginesWrote) {
  SKIP_WITHOUT_SHARED("paimon");
  int checked = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(SharedPath("paimon"))) {
    if (entry.path().filename() != "snapshot" ||
        entry.path().string().find("/branch/") != std::string::npos)
      continue;
    const std::string root = entry.path().parent_path();
    const auto table = Table::Open(root);
    const auto report = table.ok() ? (*table)->Check() : table.status();
    if (Is(report.status(), ErrorKind::kUnsupported)) continue;
    for (const auto& [path, problem] : Must(report).damage)
      ADD_FAILURE() << path << ": " << problem;
    checked += report->rows > 0 ? 1 : 0;
  }
  EXPECT_GT(checked, 10);
}

}  // namespace
}  // namespace tarn
