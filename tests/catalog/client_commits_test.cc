// Commits that other engines send to the catalog. tests/server/test_paimon.py has the protocol.
#include "catalog/client_commits.h"

#include "support/other_engine.h"
#include "support/table_fixture.h"
#include "table/write/commit.h"

namespace tarn {
namespace {

class ClientCommitTest : public TableFixture {};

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

TEST_F(ClientCommitTest, MayNotAddRowsThatWerePlacedBeforeARescale) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(table->Upsert(Many(0, 9, 1, "old")));
  OtherEngine client(root, On(memory));
  const Changes prepared = client.Write(Many(0, 9, 1, "new"), 100);
  ASSERT_OK(table->Rescale(4, {}));

  // The client's snapshot, taken out again so that it can be sent.
  const auto store = Must(TableStore::Open(root, On(memory)));
  const SnapshotPtr base = Must(store->history().Latest());
  client.Commit(prepared);
  const std::string path = kSnapshotFiles.Path(root, base->id + 1);
  const Snapshot sent = Must(ParseSnapshot(Must(memory->Read(path))));
  ASSERT_OK(memory->Delete(path));
  EXPECT_ERROR(ClientCommits().Publish(store->location(), store, sent, std::nullopt), kInvalid,
               "placed in 1 bucket, but their partition has 4");
}

}  // namespace
}  // namespace tarn
