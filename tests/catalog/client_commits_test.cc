// Commits that other engines send to the catalog. tests/server/test_paimon.py has the protocol.
#include "catalog/client_commits.h"

#include "support/other_engine.h"
#include "support/table_fixture.h"
#include "table/metadata/lineage.h"
#include "table/write/commit.h"

namespace tarn {
namespace {

class ClientCommitTest : public TableFixture {
 protected:
  // Has the client make a snapshot, which is taken out again and sent to the catalog.
  Result<bool> Send(OtherEngine& client, const Changes& changes,
                    CommitKind kind = CommitKind::kAppend) const {
    const auto store = Must(TableStore::Open(root, On(memory)));
    const int64_t id = Must(store->history().Latest())->id + 1;
    client.Commit(changes, kind);
    const std::string path = kSnapshotFiles.Path(root, id);
    const Snapshot sent = Must(ParseSnapshot(Must(memory->Read(path))));
    Must(memory->Delete(path));
    return ClientCommits().Publish(store->location(), store, sent, std::nullopt);
  }

  // As a cleaning of orphans does before it deletes them.
  void FenceAllFilesSoFar() const {
    const TableView view = Must(CurrentView(Must(TableStore::Open(root, On(memory)))));
    Must(Commit(
        view, {},
        {.kind = CommitKind::kCompact, .properties = {OrphanFenceProperty(clock->NowMs())}}));
    clock->Sleep(std::chrono::seconds(1));
  }
};

TEST_F(ClientCommitTest, MayNotNameAFileOutsideItsTable) {
  for (const char* folder : {"/lake/", "s3://lake/"}) {
    root = std::string(folder) + "t";
    ASSERT_OK(Create({{"write-only", "true"}}, {}));
    ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
    const auto store = Must(TableStore::Open(root, On(memory)));
    const SnapshotPtr base = Must(store->history().Latest());

    // The client's files, made by a commit to a copy of the storage.
    const auto clients = memory->Clone();
    ManifestEntry entry = Must(store->manifests().ReadEntries(base->delta)).front();
    DataFileMeta file = *entry.file;
    file.name = "data-other.parquet";
    file.external_path = "s3://private/data-other.parquet";
    entry.file = std::make_shared<DataFileMeta>(file);
    const TableView view = Must(CurrentView(Must(TableStore::Open(root, On(clients)))));
    Snapshot in_delta = *Must(Commit(view, {.entries = {entry}}, {}));
    Snapshot in_base = *Must(Must(TableStore::Open(root, On(clients)))->history().Latest());
    in_base.base = std::exchange(in_base.delta, base->delta);
    for (const auto& [path, bytes] : clients->Files()) {
      if (path.starts_with(root + "/manifest/"))
        Must(memory->Put(path, bytes, Storage::Durability::kDurable));
    }

    for (const Snapshot& snapshot : {in_delta, in_base}) {
      EXPECT_ERROR(ClientCommits().Publish(store->location(), store, snapshot, base->uuid),
                   kInvalid, "outside the table");
    }
    EXPECT_EQ(Must(table->LatestSnapshot()), 1);
  }
}

TEST_F(ClientCommitTest, ARequestForAnIdThatAnotherEngineHasExpiredIsNeverTakenForLanded) {
  ASSERT_OK(Create({{"write-only", "true"}}, {}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  OtherEngine client(root, On(memory));
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Must(Send(client, {})));
  const auto store = Must(TableStore::Open(root, On(spy)));
  const auto send = [&](const Snapshot& snapshot) {
    return ClientCommits().Publish(store->location(), store, snapshot, std::nullopt);
  };
  const Snapshot winner = *Must(store->history().Get(3));
  Snapshot loser = *Must(store->history().Get(2));
  loser.delta = loser.base;
  for (const int64_t id : {1, 2, 3}) ASSERT_OK(memory->Delete(kSnapshotFiles.Path(root, id)));
  ASSERT_OK(memory->Put(root + "/snapshot/EARLIEST", "4", Storage::Durability::kHint));

  spy->Reset();
  EXPECT_TRUE(Must(send(winner)));  // Its successor says so.
  EXPECT_ERROR(send(loser), kOutcomeUnknown, "snapshot 2");
  EXPECT_EQ(spy->Count(StorageOp::kPutIfAbsent), 0);
  // As a server leaves it that stalled before it created the file, and died after.
  ASSERT_OK(memory->PutIfAbsent(kSnapshotFiles.Path(root, 2), ToJson(loser)));
  EXPECT_ERROR(send(loser), kOutcomeUnknown, "snapshot 2");

  ASSERT_OK(memory->Put(root + "/snapshot/EARLIEST", "99", Storage::Durability::kHint));
  EXPECT_TRUE(Must(send(*Must(store->history().Get(4)))));
}

TEST_F(ClientCommitTest, MayNotAddRowsThatWerePlacedBeforeARescale) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(table->Upsert(Many(0, 9, 1, "old")));
  OtherEngine client(root, On(memory));
  const Changes prepared = client.Write(Many(0, 9, 1, "new"), 100);
  ASSERT_OK(table->Rescale(4, {}));
  EXPECT_ERROR(Send(client, prepared), kInvalid, "placed in 1 bucket, but their partition has 4");
}

TEST_F(ClientCommitTest, MayNotRemoveAFileThatARollbackHasMoved) {
  ASSERT_OK(Create({{"write-only", "true"},
                    {"merge-engine", "aggregation"},
                    {"fields.n.aggregate-function", "sum"}}));
  OtherEngine client(root, On(memory));
  client.is_batch = true;
  const Changes written = client.Write(Rows(R"([[1, 1, "a"]])"), 0);
  client.Commit(written);
  ManifestEntry low = written.entries.front();
  ManifestEntry high = low;
  low.kind = EntryKind::kDelete;
  DataFileMeta file = *high.file;
  file.level = 5;
  high.file = std::make_shared<DataFileMeta>(file);
  client.Commit({.entries = {low, high}}, CommitKind::kCompact);

  Changes rewrite = client.Write(Rows(R"([[1, 1, "a"]])"), 0);
  high.kind = EntryKind::kDelete;
  rewrite.entries.push_back(high);
  ASSERT_OK(table->Rollback("1", {}));  // Its delta is empty.
  EXPECT_ERROR(Send(client, rewrite, CommitKind::kCompact), kInvalid, "removed or moved");
  EXPECT_THAT(Scan(), testing::ElementsAre("1|1|a"));
}

TEST_F(ClientCommitTest, OfNoKindMayAddAFileThatACleaningMayBeTaking) {
  ASSERT_OK(Create({{"write-only", "true"}}, {}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  OtherEngine client(root, On(memory));
  const Changes stale = client.Write(Rows(R"([[2, 2, "stale"]])"), 0);
  FenceAllFilesSoFar();
  for (const auto kind : {CommitKind::kAppend, CommitKind::kCompact, CommitKind::kOverwrite}) {
    EXPECT_ERROR(Send(client, stale, kind), kInvalid, "taken for an orphan");
    EXPECT_TRUE(Must(Send(client, client.Write(Rows(R"([[3, 3, "fresh"]])"), 0), kind)));
  }
}

TEST_F(ClientCommitTest, MayMoveOrRestoreAnOldFileThatTheTableKeeps) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  OtherEngine client(root, On(memory));
  const Changes written = client.Write(Rows(R"([[1, 1, "a"]])"), 0);
  client.Commit(written);
  FenceAllFilesSoFar();

  ManifestEntry removed = written.entries.front();
  removed.kind = EntryKind::kDelete;
  ManifestEntry moved = written.entries.front();
  DataFileMeta file = *moved.file;
  file.level = 5;
  moved.file = std::make_shared<DataFileMeta>(file);
  EXPECT_TRUE(Must(Send(client, {.entries = {removed, moved}}, CommitKind::kCompact)));
  removed.file = moved.file;
  EXPECT_TRUE(Must(Send(client, {.entries = {removed}}, CommitKind::kOverwrite)));
  file.level = 4;
  moved.file = std::make_shared<DataFileMeta>(file);
  EXPECT_TRUE(Must(Send(client, {.entries = {moved}}, CommitKind::kOverwrite)));
  EXPECT_THAT(Scan(), testing::ElementsAre("1|1|a"));
}

}  // namespace
}  // namespace tarn
