// Commits that other engines send to the catalog. tests/server/test_paimon.py has the protocol.
#include "catalog/client_commits.h"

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

}  // namespace
}  // namespace tarn
