#include "table/metadata/manifest_store.h"

#include <algorithm>
#include <random>

#include "format/binary_row.h"
#include "format/manifest.h"
#include "format/stats.h"
#include "support/memory_storage.h"
#include "support/testing.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

const std::vector<Type>& Types() {
  static const std::vector<Type> types = {{.id = TypeId::kInt},
                                          {.id = TypeId::kVarChar, .precision = Type::kUnbounded}};
  return types;
}

std::string Partition(std::optional<int64_t> number, Value text = "x") {
  return EncodeRow(Types(), Row{number ? Value(*number) : Value(), std::move(text)});
}

ManifestEntry Entry(std::string partition, std::string name, EntryKind kind = EntryKind::kAdd,
                    int32_t level = 0) {
  return {kind,
          {std::move(partition), 0},
          1,
          std::make_shared<DataFileMeta>(DataFileMeta{.name = std::move(name), .level = level})};
}

std::vector<ManifestEntry> OneFileEach(int64_t partitions, std::string_view stem) {
  std::vector<ManifestEntry> entries;
  for (int64_t i = 0; i < partitions; ++i) {
    entries.push_back(Entry(Partition(i), Format("{}{}", stem, i)));
  }
  return entries;
}

std::vector<std::string> Names(const std::vector<ManifestEntry>& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const ManifestEntry& entry : entries) names.push_back(entry.file->name);
  return names;
}

class ManifestStoreTest : public testing::Test {
 protected:
  ManifestStoreTest() { Restart(); }

  void Restart() {
    store_.emplace("/t", Types(), Runtime{spy_, Clock::System(), random_, Executor::Inline()});
    spy_->Reset();
  }

  void Commit(std::vector<ManifestEntry> entries) {
    const auto written = Must(store_->WriteManifests(std::move(entries), 0, 8 << 20, created_));
    manifests_.insert(manifests_.end(), written.begin(), written.end());
    WriteLists();
  }

  // In the order given, with no index and no statistics.
  void CommitAsAnotherEngine(const std::vector<ManifestEntry>& entries) {
    const std::string bytes = Must(EncodeManifest(entries));
    manifests_.push_back({.name = Format("manifest-foreign-{}", manifests_.size()),
                          .size = std::ssize(bytes),
                          .added_files = std::ssize(entries),
                          .partition_stats = EncodeStats(Types(), std::vector<ColumnStats>(2))});
    Put(store_->PathOf(manifests_.back().name), bytes);
    WriteLists();
  }

  void WriteLists() {
    snapshot_.base = Must(store_->WriteList(manifests_, created_));
    snapshot_.delta = Must(store_->WriteList({}, created_));
  }

  void Put(const std::string& path, std::string_view bytes) {
    Must(memory_->Put(path, bytes, Storage::Durability::kDurable));
  }

  std::vector<std::string> Live(const std::vector<std::string>& partitions) {
    return Names(Must(store_->LiveFiles(snapshot_, partitions)));
  }

  std::vector<std::string> AllLive(const PartitionTest& test = nullptr) {
    std::vector<std::string> names;
    Must(store_->VisitLiveFiles(snapshot_, test, [&](const std::vector<ManifestEntry>& entries) {
      largest_visit_ = std::max(largest_visit_, entries.size());
      std::ranges::copy(Names(entries), std::back_inserter(names));
      return Status::OK();
    }));
    return names;
  }

  std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make();
  std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(memory_);
  std::shared_ptr<Random> random_ = Random::Seeded(1);
  std::optional<ManifestStore> store_;
  std::vector<ManifestMeta> manifests_;
  std::vector<std::string> created_;
  Snapshot snapshot_;
  size_t largest_visit_ = 0;
};

TEST_F(ManifestStoreTest, ADeleteHidesOnlyTheFileWithItsIdentity) {
  Commit({Entry(Partition(1), "a"), Entry(Partition(2), "a"), Entry(Partition(1), "b")});
  Commit({Entry(Partition(1), "a", EntryKind::kDelete),
          Entry(Partition(1), "b", EntryKind::kDelete),
          Entry(Partition(1), "b", EntryKind::kAdd, /*level=*/5)});
  const auto live = Must(store_->LiveFiles(snapshot_, std::vector{Partition(1)}));
  ASSERT_THAT(Names(live), ElementsAre("b"));
  EXPECT_EQ(live[0].file->level, 5);
  EXPECT_THAT(AllLive(), ElementsAre("b", "a"));
}

TEST_F(ManifestStoreTest, FindsAndOrdersAwkwardPartitions) {
  const std::vector<std::string> partitions = {
      Partition({}, {}),  Partition({}, "a"),       Partition(-5, ""),
      Partition(0, {}),   Partition(0, "a"),        Partition(0, std::string("a\0", 2)),
      Partition(0, "ab"), Partition(1, "\xC3\xA9"), Partition(256, "a")};
  std::vector<std::string> names;
  for (size_t i = 0; i < partitions.size(); ++i) names.push_back(std::to_string(i));
  for (size_t i = 0; i < 4; ++i) {
    const size_t j = partitions.size() - 1 - i;
    Commit({Entry(partitions[j], names[j]), Entry(partitions[i], names[i])});
  }
  Commit({Entry(partitions[4], names[4])});
  Restart();
  for (size_t i = 0; i < partitions.size(); ++i) {
    EXPECT_THAT(Live({partitions[i]}), ElementsAre(names[i]));
  }
  EXPECT_EQ(AllLive(), names);
}

TEST_F(ManifestStoreTest, ReadsNothingThatItHasJustWritten) {
  Commit(OneFileEach(600, "a"));
  spy_->Reset();
  EXPECT_THAT(Live({Partition(7)}), ElementsAre("a7"));
  EXPECT_EQ(spy_->Counts().calls, 0);
}

TEST_F(ManifestStoreTest, DecodesOnlyThePartitionsAskedFor) {
  Commit(OneFileEach(20'000, "a"));
  Commit({Entry(Partition(30'000), "elsewhere")});
  Restart();
  EXPECT_THAT(Live({Partition(19'999), Partition(0), Partition(7, "absent"), Partition(9'000)}),
              ElementsAre("a0", "a9000", "a19999"));
  EXPECT_EQ(store_->reads().manifests, 0);
  EXPECT_EQ(store_->reads().entries, 3);
  EXPECT_LT(spy_->Counts().bytes_read, 24 << 10);
}

TEST_F(ManifestStoreTest, IndexesTheUnsortedManifestsOfOtherEngines) {
  std::mt19937 shuffle(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const char* stem : {"a", "b"}) {
    auto entries = OneFileEach(12'000, stem);
    std::ranges::shuffle(entries, shuffle);
    CommitAsAnotherEngine(entries);
  }
  Restart();
  EXPECT_THAT(Live({Partition(5)}), ElementsAre("a5", "b5"));
  EXPECT_EQ(spy_->Counts().bytes_written, 0);
  EXPECT_EQ(Must(store_->StoreIndexes(manifests_)), 2);
  EXPECT_EQ(Must(store_->StoreIndexes(manifests_)), 0);

  Restart();
  EXPECT_THAT(Live({Partition(5)}), ElementsAre("a5", "b5"));
  EXPECT_EQ(store_->reads().entries, 2);

  std::vector<std::string> expected;
  for (int i = 0; i < 12'000; ++i)
    expected.insert(expected.end(), {Format("a{}", i), Format("b{}", i)});
  EXPECT_EQ(AllLive(), expected);
  EXPECT_LT(largest_visit_, 10'000);
  const auto is_seven = [](std::span<const ColumnStats> stats) {
    return IsNull(stats[0].min) || stats[0].min == Value(int64_t{7});
  };
  EXPECT_THAT(AllLive(is_seven), ElementsAre("a7", "b7"));
}

TEST_F(ManifestStoreTest, SiftsAManifestWithoutAnIndexOnceAndThenIndexesItInMemory) {
  CommitAsAnotherEngine(OneFileEach(600, "a"));
  Restart();
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(Live({Partition(599), Partition(5), Partition(700)}), ElementsAre("a5", "a599"));
    EXPECT_EQ(store_->reads().manifests, 1);
  }
  for (int partition = 6; partition < 9; ++partition) {
    EXPECT_THAT(Live({Partition(partition)}), ElementsAre(Format("a{}", partition)));
    EXPECT_EQ(store_->reads().manifests, 2);
  }

  Put(store_->PathOf(manifests_[0].name), Must(EncodeManifest(OneFileEach(599, "a"))));
  Restart();
  EXPECT_ERROR(store_->LiveFiles(snapshot_, std::vector{Partition(0)}), kCorrupt, "promises 600");
}

TEST_F(ManifestStoreTest, ADamagedIndexCostsOnlyTime) {
  Commit(OneFileEach(600, "a"));
  Commit(OneFileEach(600, "b"));
  const std::string path = store_->IndexDirectory() + '/' + manifests_[0].name;
  const std::string whole = Must(memory_->Read(path));
  const std::vector<std::string> expected = AllLive();

  std::vector<std::string> damaged = {
      "", whole.substr(0, whole.size() / 2),
      Must(memory_->Read(store_->IndexDirectory() + '/' + manifests_[1].name))};
  for (size_t at = 0; at < whole.size(); at += (at / 4) + 1)
    damaged.emplace_back(whole)[at] ^= 0x10;
  for (const std::string& bytes : damaged) {
    Put(path, bytes);
    Restart();
    ASSERT_THAT(Live({Partition(0)}), ElementsAre("a0", "b0"));
    ASSERT_EQ(AllLive(), expected);
    ASSERT_EQ(Must(store_->StoreIndexes(manifests_)), 1);
    ASSERT_EQ(Must(memory_->Read(path)), whole);
  }
}

TEST_F(ManifestStoreTest, AManifestThatLostEntriesIsAnError) {
  Commit(OneFileEach(3, "a"));
  Put(store_->PathOf(manifests_[0].name), Must(EncodeManifest(OneFileEach(2, "a"))));
  Restart();
  EXPECT_ERROR(store_->LiveFiles(snapshot_, std::vector{Partition(0)}), kCorrupt,
               manifests_[0].name);
}

TEST_F(ManifestStoreTest, MergingKeepsADeleteWhoseFileLiesInAnOlderManifest) {
  Commit({Entry(Partition(1), "old")});
  Commit({Entry(Partition(1), "brief"), Entry(Partition(1), "old", EntryKind::kDelete)});
  Commit({Entry(Partition(1), "brief", EntryKind::kDelete)});
  std::vector<ManifestEntry> merged;
  ASSERT_OK(store_->VisitMerged(std::span(manifests_).subspan(1), nullptr, [&](auto entries) {
    merged = std::move(entries);
    return Status::OK();
  }));
  ASSERT_THAT(Names(merged), ElementsAre("old"));
  EXPECT_EQ(merged[0].kind, EntryKind::kDelete);
  EXPECT_THAT(AllLive(), IsEmpty());
}

}  // namespace
}  // namespace tarn
