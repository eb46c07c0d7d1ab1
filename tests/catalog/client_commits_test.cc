// What the REST catalog adds to another engine's commit. tests/server/test_paimon.py has the rest.
#include "catalog/client_commits.h"

#include "catalog/address.h"
#include "support/table_fixture.h"
#include "table/metadata/file_history.h"
#include "table/metadata/lineage.h"
#include "tarn/stream.h"

namespace tarn {
namespace {

using testing::ElementsAre;

class ClientCommitsTest : public TableFixture {
 protected:
  // Leaves snapshot 1 in the table, and files that are not synced for a snapshot 2.
  void SetUp() override {
    ASSERT_OK(Create({{"write-only", "true"}}));
    ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
    ASSERT_OK(Upsert(R"([[2, 2, "b"]])"));
    const FileHistory history(root, WithDefaults(On(memory)));
    base_ = Must(history.Get(1));
    foreign_ = *Must(history.Get(2));
    foreign_.commit_user = "job";
    for (const DataFileInfo& file : Must(table->Files(""))) {
      if (file.path != Must(table->Files("1")).front().path) Unsync(file.path);
    }
    Unsync(Format("{}/manifest/{}", root, foreign_.delta.name));
    ASSERT_OK(memory->Delete(history.SnapshotPath(2)));
    history.HintLatest(1);
  }

  void Unsync(const std::string& path) const {
    const std::string bytes = Must(memory->Read(path));
    ASSERT_OK(memory->Delete(path));
    ASSERT_OK(memory->Sync(std::array{path.substr(0, path.rfind('/'))}));
    ASSERT_OK(memory->Put(path, bytes, Storage::Durability::kHint));
  }

  Result<bool> Publish() const {
    const auto store = Must(TableStore::Open(root, On(memory)));
    return ClientCommits().Publish(store->location(), store, foreign_, base_->uuid);
  }

  SnapshotPtr base_;
  Snapshot foreign_;
};

TEST_F(ClientCommitsTest, SurvivesAPowerLossAndNamesItsParent) {
  ASSERT_TRUE(Must(Publish()));
  memory->LosePower(nullptr);
  table = Other();
  EXPECT_THAT(Scan(), ElementsAre("1|1|a", "2|2|b"));

  Snapshot stored = *Must(FileHistory(root, WithDefaults(On(memory))).Get(2));
  EXPECT_EQ(stored.commit_user, "job");
  EXPECT_EQ(Follows(stored, *base_), true);
  EXPECT_EQ(Follows(stored, foreign_), false);
  ++stored.id;  // As when Java copies the properties into its next snapshot.
  EXPECT_EQ(Follows(stored, foreign_), std::nullopt);
}

// As on an object store, nothing but a call tells its watch of a commit.
class UnwatchedHistory : public FileHistory {
 public:
  using FileHistory::FileHistory;

  std::unique_ptr<DirectoryWatch> Watch() const override {
    struct Counter : DirectoryWatch {
      explicit Counter(int& total) : count(total) {}
      void Wait(std::chrono::milliseconds /*timeout*/) override {}
      void Wake() override { ++count; }
      int& count;
    };
    return std::make_unique<Counter>(wakes);
  }

  mutable int wakes = 0;
};

TEST_F(ClientCommitsTest, WakesFollowers) {
  const Runtime runtime = WithDefaults(On(memory));
  const auto history = std::make_shared<UnwatchedHistory>(root, runtime);
  const auto stream = Must(Must(OpenTableAt({history, runtime}))->Follow({.from = "latest"}));
  ASSERT_TRUE(Must(Publish()));
  EXPECT_EQ(history->wakes, 1);
  EXPECT_THAT(Lines(Must(stream->Next()).rows), ElementsAre("2|2|b"));
}

}  // namespace
}  // namespace tarn
