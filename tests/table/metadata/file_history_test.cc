#include "table/metadata/file_history.h"

#include "support/memory_storage.h"
#include "support/testing.h"
#include "table/metadata/consumer_files.h"
#include "table/metadata/lineage.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn {
namespace {

using testing::ElementsAre;

constexpr const char* kRoot = "s3://lake/t";
constexpr int64_t kStartMs = 1'700'000'000'000;

class FileHistoryTest : public testing::Test {
 protected:
  // Its delta list is stored, as before any commit.
  Snapshot SnapshotNumber(int64_t id, const std::string& user = "first") {
    const std::string delta = Format("delta-{}-{}", user, id);
    Put("manifest/" + delta, "");
    return {.id = id,
            .base = {Format("base-{}-{}", user, id)},
            .delta = {delta},
            .commit_user = user,
            .time_ms = kStartMs + (id * 1000),
            .total_records = id,
            .delta_records = 1};
  }

  void PublishRange(int64_t first, int64_t last) {
    for (int64_t id = first; id <= last; ++id) {
      Snapshot snapshot = SnapshotNumber(id);
      Inherit(Must(other_.Find(id - 1)), snapshot);
      ASSERT_TRUE(Must(other_.Publish(snapshot)));
      other_.HintLatest(id);
    }
  }

  void ExpireAsTarnBelow(int64_t kept) {
    ASSERT_OK(other_.Expire(Must(other_.GetRange(Must(other_.Earliest())->id, kept))));
  }

  // Runs `meanwhile` just before or just after the snapshot's file is created.
  static SpyStorage::Hook AtCreation(const std::function<void()>& meanwhile,
                                     const Status& reply = Status::OK()) {
    return [=](const StorageCall& call) {
      if (call.op != StorageOp::kPutIfAbsent) return Status::OK();
      meanwhile();
      return reply;
    };
  }

  void LandLate(const Snapshot& snapshot) {
    Must(memory_->PutIfAbsent(history_.SnapshotPath(snapshot.id), ToJson(snapshot)));
  }

  // As a process that has just started sees the table.
  FileHistory Fresh() const { return {kRoot, {.storage = spy_, .clock = clock_}}; }

  // As other engines expire.
  void ExpireBelow(int64_t kept) {
    for (int64_t id = 1; id < kept; ++id) Must(memory_->Delete(history_.SnapshotPath(id)));
  }

  void Put(const std::string& name, std::string_view bytes) {
    Must(memory_->Put(Format("{}/{}", kRoot, name), bytes, Storage::Durability::kDurable));
  }

  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make(clock_);
  std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(memory_);
  FileHistory history_ = Fresh();
  FileHistory other_{kRoot, {.storage = memory_, .clock = clock_}};  // Another process.
};

TEST_F(FileHistoryTest, IsEmptyBeforeTheFirstCommit) {
  EXPECT_EQ(Must(history_.Latest()), nullptr);
  EXPECT_EQ(Must(history_.Earliest()), nullptr);
  EXPECT_ERROR(history_.Get(1), kNotFound, "no commits yet");
}

TEST_F(FileHistoryTest, GivesTheSameAnswersWhateverTheHintsSay) {
  PublishRange(1, 40);
  ExpireBelow(7);
  for (const char* hint : {"", "x", "-3", "1", "6", "7", "20", "40", "41", "9223372036854775807"}) {
    SCOPED_TRACE(hint);
    Put("snapshot/LATEST", hint);
    Put("snapshot/EARLIEST", hint);
    EXPECT_EQ(IdOf(Must(history_.Latest())), 40);
    EXPECT_EQ(IdOf(Must(Fresh().Latest())), 40);
    EXPECT_EQ(IdOf(Must(history_.Earliest())), 7);
  }
}

TEST_F(FileHistoryTest, ListsNothingWhileTheHintsAreGood) {
  PublishRange(1, 20);
  ExpireAsTarnBelow(5);
  EXPECT_EQ(IdOf(Must(history_.Latest())), 20);
  EXPECT_EQ(IdOf(Must(history_.Earliest())), 5);
  EXPECT_EQ(spy_->Count(StorageOp::kList), 0);
  spy_->Reset();
  EXPECT_EQ(IdOf(Must(history_.Latest())), 20);
  EXPECT_EQ(spy_->Counts().calls, 3);
}

TEST_F(FileHistoryTest, SaysWhyASnapshotIsMissing) {
  PublishRange(1, 9);
  ExpireBelow(4);
  Must(memory_->Delete(history_.SnapshotPath(6)));
  Put("snapshot/snapshot-7", "{");
  EXPECT_ERROR(history_.Get(2), kExpired, "the oldest available is 4");
  EXPECT_ERROR(history_.Get(10), kNotFound, "the latest is 9");
  EXPECT_ERROR(history_.Get(6), kCorrupt, "snapshot-6");
  EXPECT_ERROR(history_.Get(7), kCorrupt, "snapshot-7");
}

TEST_F(FileHistoryTest, ResolvesIdsTagsAndTimes) {
  PublishRange(1, 9);
  ASSERT_OK(history_.AddTag("2020-01-01", SnapshotNumber(2)));
  ASSERT_OK(history_.AddTag("release", SnapshotNumber(5)));
  ExpireBelow(3);
  const auto resolve = [&](const std::string& when) { return IdOf(Must(history_.Resolve(when))); };
  EXPECT_EQ(resolve(""), 9);
  EXPECT_EQ(resolve("4"), 4);
  EXPECT_EQ(resolve("2020-01-01"), 2);
  for (int64_t id = 3; id <= 9; ++id) {
    EXPECT_EQ(resolve(FormatTimeMs(kStartMs + (id * 1000))), id);
    EXPECT_EQ(resolve(FormatTimeMs(kStartMs + (id * 1000) + 999)), id);
  }
  EXPECT_ERROR(history_.Resolve("2021-01-01"), kExpired, "the oldest available is 3");
  EXPECT_ERROR(history_.Resolve("relaese"), kNotFound, "did you mean 'release'");
  EXPECT_ERROR(history_.Resolve("../snapshot/snapshot-4"), kNotFound, "is not a snapshot id");
}

TEST_F(FileHistoryTest, OnlyOneCommitGetsAnId) {
  PublishRange(1, 2);
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(2, "second"))));
  EXPECT_THAT(Must(history_.Latest())->commit_user, testing::StartsWith("first"));
}

TEST_F(FileHistoryTest, SettlesALostReply) {
  spy_->After([](const StorageCall& call) {
    return call.op == StorageOp::kPutIfAbsent ? IoError("no reply") : Status::OK();
  });
  EXPECT_TRUE(Must(history_.Publish(SnapshotNumber(1))));
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(1, "second"))));
}

TEST_F(FileHistoryTest, ARequestThatMayYetLandHasAnUnknownOutcome) {
  spy_->Before(AtCreation([] {}, IoError("no reply")));
  EXPECT_ERROR(history_.Publish(SnapshotNumber(1)), kOutcomeUnknown, "no reply");
  const FileHistory on_disk("/t", {.storage = spy_, .clock = clock_});
  EXPECT_ERROR(on_disk.Publish(SnapshotNumber(1)), kIo, "no reply");
}

TEST_F(FileHistoryTest, ASlowCommitDoesNotReuseAnExpiredId) {
  PublishRange(1, 5);
  ExpireAsTarnBelow(5);
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(1, "slow"))));
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(3, "slow"))));

  spy_->Before(AtCreation([&] {
    PublishRange(6, 7);
    ExpireAsTarnBelow(7);
  }));
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(6, "slow"))));
  EXPECT_THAT(Must(history_.ListIds()), ElementsAre(7));
  EXPECT_FALSE(memory_->Files().contains(history_.SnapshotPath(6)));
}

TEST_F(FileHistoryTest, AFileThatLandedLateMisleadsNobody) {
  PublishRange(1, 2);
  const SnapshotPtr second = Must(history_.Latest());
  PublishRange(3, 9);
  ExpireAsTarnBelow(8);
  LandLate(*second);  // The very same request, repeated.
  Put("snapshot/LATEST", "2");
  Put("snapshot/EARLIEST", "2");
  for (const FileHistory* timeline : {&history_, &other_}) {
    EXPECT_EQ(IdOf(Must(timeline->Latest())), 9);
  }
  EXPECT_EQ(IdOf(Must(Fresh().Latest())), 9);
  EXPECT_EQ(IdOf(Must(history_.Earliest())), 8);
  EXPECT_THAT(Must(history_.ListIds()), ElementsAre(8, 9));
  EXPECT_ERROR(history_.Get(2), kExpired, "the oldest available is 8");
  EXPECT_ERROR(history_.AddTag("late", *second), kExpired, "snapshot 2");
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(3, "slow"))));

  ASSERT_OK(history_.DeleteExpiredFiles());
  EXPECT_FALSE(memory_->Files().contains(history_.SnapshotPath(2)));
}

TEST_F(FileHistoryTest, ACommitStandsThoughItExpiresBeforeItsReplyComes) {
  PublishRange(1, 1);
  for (const Status& reply : {Status::OK(), IoError("no reply"), AlreadyExists("on a retry")}) {
    const int64_t id = IdOf(Must(other_.Latest())) + 1;
    spy_->After(AtCreation(
        [&] {
          PublishRange(id + 1, id + 5);
          ExpireAsTarnBelow(id + 5);
        },
        reply));
    EXPECT_TRUE(Must(history_.Publish(SnapshotNumber(id, "slow")))) << reply;
  }
}

TEST_F(FileHistoryTest, AnOutcomeIsKnownFor2048ExpiredSnapshots) {
  PublishRange(1, 2050);
  ExpireAsTarnBelow(1000);
  ExpireAsTarnBelow(2050);
  EXPECT_TRUE(Must(history_.Publish(SnapshotNumber(3))));
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(3, "slow"))));
  EXPECT_ERROR(history_.Publish(SnapshotNumber(2)), kOutcomeUnknown, "2048 later snapshots");
}

TEST_F(FileHistoryTest, ASlowExpiryDoesNotLowerTheBoundary) {
  PublishRange(1, 9);
  ExpireAsTarnBelow(2);
  const auto early = Must(history_.GetRange(2, 4));
  spy_->Before([&](const StorageCall& call) {
    if (call.op == StorageOp::kReplace) ExpireAsTarnBelow(9);
    return Status::OK();
  });
  const FileHistory slow(kRoot, {.storage = spy_, .clock = clock_, .random = Random::Seeded(1)});
  ASSERT_OK(slow.Expire(early));
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(6, "slow"))));
}

TEST_F(FileHistoryTest, GoesOnAfterAnotherEngineRollsBackPastTheBoundary) {
  PublishRange(1, 6);
  const SnapshotPtr tagged = Must(history_.Get(2));
  ExpireAsTarnBelow(5);
  EXPECT_EQ(IdOf(Must(history_.Latest())), 6);
  ExpireBelow(7);
  LandLate(*tagged);
  EXPECT_EQ(IdOf(Must(history_.Latest())), 2);
  for (int64_t id = 3; id <= 6; ++id) {
    EXPECT_TRUE(Must(history_.Publish(SnapshotNumber(id, "again"))));
  }
  EXPECT_THAT(Must(history_.ListIds()), ElementsAre(2, 3, 4, 5, 6));
  ExpireAsTarnBelow(4);
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(3, "slow"))));
}

TEST_F(FileHistoryTest, WhereAnotherEngineExpiresItTrustsOnlyASuccessor) {
  PublishRange(1, 1);
  spy_->After(AtCreation([&] {
    PublishRange(3, 3);
    ExpireBelow(2);
  }));
  EXPECT_TRUE(Must(history_.Publish(SnapshotNumber(2))));
  spy_->Reset();
  PublishRange(4, 6);
  ExpireBelow(6);
  EXPECT_FALSE(Must(history_.Publish(SnapshotNumber(5, "slow"))));
  EXPECT_ERROR(history_.Publish(SnapshotNumber(3, "slow")), kOutcomeUnknown, "another engine");
  EXPECT_THAT(Must(history_.ListIds()), ElementsAre(6));
}

TEST_F(FileHistoryTest, WhereAnotherEngineExpiresALateParentProvesNothing) {
  PublishRange(1, 6);
  Snapshot slow = SnapshotNumber(3, "slow");
  Inherit(std::make_shared<Snapshot>(SnapshotNumber(2, "flink")), slow);
  ExpireBelow(6);
  Put("snapshot/EARLIEST", "6");
  LandLate(SnapshotNumber(2, "slower"));
  EXPECT_ERROR(history_.Publish(slow), kOutcomeUnknown, "another engine");
}

TEST_F(FileHistoryTest, ADamagedBoundaryIsNamed) {
  PublishRange(1, 3);
  Put("tarn/boundary", "3");
  EXPECT_ERROR(history_.Latest(), kCorrupt, "tarn/boundary");
}

TEST_F(FileHistoryTest, KeepsTags) {
  PublishRange(1, 3);
  ASSERT_OK(history_.AddTag("b", SnapshotNumber(1)));
  ASSERT_OK(history_.AddTag("a", SnapshotNumber(3)));
  EXPECT_ERROR(history_.AddTag("a", SnapshotNumber(2)), kAlreadyExists, "'a'");
  EXPECT_ERROR(history_.AddTag("c", SnapshotNumber(2, "undone")), kExpired, "snapshot 2");
  EXPECT_ERROR(history_.AddTag("x/y", SnapshotNumber(2)), kInvalid, "slashes");
  ExpireBelow(3);
  EXPECT_ERROR(history_.AddTag("late", SnapshotNumber(2)), kExpired, "snapshot 2");
  EXPECT_OK(history_.AddTag("copy", SnapshotNumber(1)));
  EXPECT_EQ(IdOf(Must(history_.RemoveTag("b"))), 1);
  EXPECT_ERROR(history_.RemoveTag("b"), kNotFound, "no tag 'b'");
  EXPECT_THAT(Must(history_.Tags()),
              ElementsAre(testing::Field(&Tag::name, "copy"), testing::Field(&Tag::name, "a")));
}

TEST_F(FileHistoryTest, KnowsItsOwnTagAfterARepeatedRequestOrALostReply) {
  PublishRange(1, 2);
  for (const auto& [name, reply] :
       {std::pair("a", AlreadyExists("twice")), {"b", IoError("lost")}}) {
    spy_->After(AtCreation([] {}, reply));
    EXPECT_OK(history_.AddTag(name, SnapshotNumber(1)));
    spy_->Reset();
    EXPECT_ERROR(history_.AddTag(name, SnapshotNumber(1)), kAlreadyExists, name);
  }
  spy_->Before(AtCreation([&] { EXPECT_OK(other_.AddTag("c", SnapshotNumber(2))); }));
  EXPECT_ERROR(history_.AddTag("c", SnapshotNumber(1)), kAlreadyExists, "'c'");
}

TEST_F(FileHistoryTest, TwoTagsThatComeTooLateDoNotVouchForEachOther) {
  PublishRange(1, 2);
  spy_->Before(AtCreation([&] {
    ExpireAsTarnBelow(2);
    Put("tag/tag-rival", ToJson(SnapshotNumber(1)));
  }));
  EXPECT_ERROR(history_.AddTag("late", SnapshotNumber(1)), kExpired, "snapshot 1");
}

TEST_F(FileHistoryTest, KeepsConsumers) {
  const ConsumerFiles consumers(*spy_, kRoot);
  Put("consumer/consumer-billing", R"({"nextSnapshot":3})");
  EXPECT_EQ(Must(consumers.Get("billing")).next_snapshot, 3);
  EXPECT_ERROR(consumers.Get("../x"), kInvalid, "slashes");
  Put("consumer/consumer-broken", "[]");
  EXPECT_ERROR(consumers.List(), kCorrupt, "consumer-broken");
  ASSERT_OK(consumers.Remove("broken"));
  EXPECT_EQ(Must(consumers.List()).size(), 1);
  EXPECT_ERROR(consumers.Get("broken"), kNotFound, "no consumer 'broken'");
}

}  // namespace
}  // namespace tarn
