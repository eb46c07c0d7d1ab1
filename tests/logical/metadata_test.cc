#include <future>

#include "logical/fixture.h"
#include "logical/metadata_keys.h"
#include "logical/physical.h"

namespace tarn::logical {
namespace {

using testing::ElementsAre;
using Mode = TableLocks::Mode;

TEST(MetadataKeyTest, HasTheDocumentedForm) {
  EXPECT_EQ(IdKey(kRegionPrefix, 12), "__region_12");
  EXPECT_EQ((ColumnKey{1, "my_col"}.ToString()), "__column_1_bXlfY29s");
  EXPECT_EQ((ColumnKey{7, "a"}.ToString()), "__column_7_YQ");
  EXPECT_EQ((ColumnKey{7, "\?\?\?>>>"}.ToString()), "__column_7_Pz8/Pj4+");
  for (const char* name : {"a", "a_b", "größe", "with space/#"}) {
    const ColumnKey key{10, name};
    EXPECT_EQ(ColumnKey::Parse(key.ToString()), key);
    EXPECT_EQ(ParseNameKey(NameKey(name)), name);
  }
  for (const char* bad :
       {"__column_", "__column_1", "__column_x_YQ", "__column_1_!", "__region_1"}) {
    EXPECT_EQ(ColumnKey::Parse(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(ParseIdKey(kRegionPrefix, "__region_12"), 12);
  EXPECT_EQ(ParseIdKey(kRegionPrefix, "__region_12x"), std::nullopt);
}

TEST(MetadataStoreTest, APrefixReadOfTableOneLeavesOutTableTen) {
  const Lake lake;
  const auto physical = Must(Physical::OpenOrCreate(Lake::kRoot, {}, lake.runtime()));
  std::vector<LogicalDefinition> tables;
  for (int i = 1; i <= 12; ++i) {
    tables.push_back({Format("t{}", i), {HostAnd(Format("f{}", i), arrow::int32()), {"host"}}});
  }
  ASSERT_OK(physical->Define(tables));
  MetadataStore& store = physical->metadata();
  const SnapshotPtr snapshot = Must(store.Latest());
  EXPECT_EQ(snapshot->id, 1);
  const auto read = [&](MetadataStore::Values values) {
    return Must(store.Read(snapshot, {MetadataStore::StartingWith(ColumnKey::Prefix(1))}, values));
  };
  const std::vector<Entry> entries = read(MetadataStore::Values::kWith);
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(ColumnKey::Parse(entries[0].key), (ColumnKey{1, "f1"}));
  EXPECT_THAT(entries[0].value, testing::HasSubstr("field"));
  EXPECT_THAT(entries[1].value, testing::HasSubstr("tag"));
  EXPECT_EQ(read(MetadataStore::Values::kWithout)[0], (Entry{entries[0].key, ""}));
  EXPECT_EQ(Must(store.ListIds(snapshot, kRegionPrefix)).size(), 12);
}

TEST(MetadataStoreTest, IsCachedAndSeesAnotherProcessesChanges) {
  const Lake lake;
  const auto ours = lake.Open();
  const auto theirs = lake.Open();
  Must(theirs->Create("t", {HostAnd("load", arrow::float64()), {"host"}}));
  EXPECT_EQ(Must(ours->Describe("t")).size(), 2);
  lake.spy->Reset();
  EXPECT_EQ(Must(ours->Describe("t")).size(), 2);
  EXPECT_EQ(lake.spy->Counts(".parquet").calls, 0);

  ASSERT_OK(Must(theirs->OpenLogical("t"))->Alter({.add = {arrow::field("idle", arrow::int8())}}));
  EXPECT_EQ(Must(ours->Describe("t")).size(), 3);
  EXPECT_TRUE(Must(theirs->Drop("t")));
  EXPECT_ERROR(ours->Describe("t"), kNotFound, "no logical table 't'");
  EXPECT_FALSE(Must(ours->Drop("t")));
}

TEST(MetadataStoreTest, AFillThatRacesWithAWriteDoesNotBringBackOldContents) {
  const Lake lake;
  Must(lake.Open()->Create("t", {HostAnd("load", arrow::float64()), {"host"}}));
  const auto ours = Must(Physical::Open(Lake::kRoot, lake.runtime()));
  const SnapshotPtr before = Must(ours->metadata().Latest());
  ASSERT_OK(Must(lake.Open()->OpenLogical("t"))->Alter({.rename = {{"load", "busy"}}}));
  Must(ours->metadata().Latest());
  const std::string_view name = "t";
  EXPECT_EQ(Must(ours->metadata().Find(before, {&name, 1}))[0]->fields[1].name, "load");
  EXPECT_EQ(Must(ours->Describe("t"))[1].name, "busy");
}

TEST(MetadataCacheTest, StaysWithinItsBoundAndKeepsOwnersApart) {
  MetadataCache cache(20'000);
  const TableDefinition definition{HostAnd("load", arrow::float64()), {"host"}};
  const std::array<std::string_view, 3> names = {"0", "1", "999"};
  for (int i = 0; i < 1000; ++i) {
    cache.Put(&cache,
              std::make_shared<Descriptor>(Must(Descriptor::Define(Format("{}", i), definition))));
    ASSERT_LE(cache.bytes(), 20'000);
    ASSERT_NE(cache.Find(&cache, names)[0], nullptr);  // In use, so it stays.
    cache.Erase(&cache, "1");
  }
  EXPECT_THAT(cache.Find(&cache, names),
              ElementsAre(testing::NotNull(), nullptr, testing::NotNull()));
  EXPECT_THAT(cache.Find(&definition, names), testing::Each(nullptr));
  cache.Clear(&cache);
  EXPECT_EQ(cache.bytes(), 0);
}

TEST(TableLocksTest, BelongToRegisteredTables) {
  TableLocks locks;
  EXPECT_EQ(KindOf(locks.Lock({1}, Mode::kShared).status()), ErrorKind::kNotFound);
  EXPECT_TRUE(locks.Register(1));
  EXPECT_FALSE(locks.Register(1));
  EXPECT_OK(locks.Lock({1}, Mode::kExclusive));
  locks.Remove(1);
  locks.Remove(1);
  EXPECT_EQ(KindOf(locks.Lock({1}, Mode::kShared).status()), ErrorKind::kNotFound);
}

TEST(LogicalConcurrencyTest, ChangingOneTableHoldsBackNoOther) {
  const Lake lake;
  const auto tables = lake.Open();
  const SchemaPtr schema = HostAnd("load", arrow::int32());
  Must(WriteTo(*tables,
               {HostRows("a", schema, R"([["h", 1]])"), HostRows("b", schema, R"([["h", 2]])")}));
  const auto a = Must(tables->OpenLogical("a"));
  const auto b = Must(tables->OpenLogical("b"));

  std::promise<void> paused;
  std::promise<void> resumed;
  std::atomic<bool> first{true};
  lake.spy->Before([&](const StorageCall& call) {
    const bool commits = call.op == StorageOp::kPutIfAbsent &&
                         call.path.find("logical/snapshot") != std::string::npos;
    if (commits && first.exchange(false)) {
      paused.set_value();
      resumed.get_future().wait();
    }
    return Status::OK();
  });
  auto altered =
      std::async(std::launch::async, [&] { return a->Alter({.rename = {{"load", "busy"}}}); });
  paused.get_future().wait();
  auto waiting =
      std::async(std::launch::async, [&] { return Must(a->Definition()).schema->field_names(); });
  EXPECT_OK(b->Upsert(BatchOf(schema, R"([["h", 3]])")));
  EXPECT_THAT(RowsIn(*tables, "b"), ElementsAre("h|3"));
  resumed.set_value();
  EXPECT_OK(altered.get());
  EXPECT_THAT(waiting.get(), ElementsAre("host", "busy"));
}

}  // namespace
}  // namespace tarn::logical
