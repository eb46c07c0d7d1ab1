#include "table/timeline.h"

#include "support/memory_storage.h"
#include "support/testing.h"
#include "util/text.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::Field;

constexpr int64_t kStartMs = 1'700'000'000'000;

Snapshot SnapshotNumber(int64_t id, const std::string& user = "first") {
  return {.id = id,
          .base = {Format("base-{}-{}", user, id)},
          .delta = {Format("delta-{}-{}", user, id)},
          .commit_user = user,
          .time_ms = kStartMs + (id * 1000),
          .total_records = id,
          .delta_records = 1};
}

class TimelineTest : public testing::Test {
 protected:
  void PublishRange(int64_t first, int64_t last) {
    for (int64_t id = first; id <= last; ++id)
      ASSERT_TRUE(Must(timeline_.Publish(SnapshotNumber(id))));
  }

  void ExpireBelow(int64_t kept) {
    for (int64_t id = 1; id < kept; ++id) Must(memory_->Delete(timeline_.SnapshotPath(id)));
  }

  void Put(const std::string& name, std::string_view bytes) {
    Must(memory_->Put("/t/" + name, bytes, Storage::Durability::kDurable));
  }

  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make(clock_);
  std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(memory_);
  Timeline timeline_{"/t", {.storage = spy_, .clock = clock_}};
};

TEST_F(TimelineTest, IsEmptyBeforeTheFirstCommit) {
  EXPECT_EQ(Must(timeline_.Latest()), nullptr);
  EXPECT_EQ(Must(timeline_.Earliest()), nullptr);
  EXPECT_ERROR(timeline_.Get(1), kNotFound, "no commits yet");
}

TEST_F(TimelineTest, GivesTheSameAnswersWhateverTheHintsSay) {
  PublishRange(1, 40);
  ExpireBelow(7);
  for (const char* hint : {"", "x", "-3", "1", "6", "7", "20", "40", "41", "9223372036854775807"}) {
    SCOPED_TRACE(hint);
    Put("snapshot/LATEST", hint);
    Put("snapshot/EARLIEST", hint);
    EXPECT_EQ(IdOf(Must(timeline_.Latest())), 40);
    EXPECT_EQ(IdOf(Must(timeline_.Earliest())), 7);
  }
}

TEST_F(TimelineTest, ListsNothingWhileTheHintsAreGood) {
  PublishRange(1, 20);
  ExpireBelow(5);
  ASSERT_OK(timeline_.HintEarliest(5));
  spy_->Reset();
  EXPECT_EQ(IdOf(Must(timeline_.Latest())), 20);
  EXPECT_EQ(IdOf(Must(timeline_.Earliest())), 5);
  EXPECT_EQ(spy_->Count(StorageOp::kList), 0);
  EXPECT_EQ(spy_->Counts().calls, 6);
}

TEST_F(TimelineTest, SaysWhyASnapshotIsMissing) {
  PublishRange(1, 9);
  ExpireBelow(4);
  Must(memory_->Delete(timeline_.SnapshotPath(6)));
  Put("snapshot/snapshot-7", "{");
  EXPECT_ERROR(timeline_.Get(2), kExpired, "the oldest available is 4");
  EXPECT_ERROR(timeline_.Get(10), kNotFound, "the latest is 9");
  EXPECT_ERROR(timeline_.Get(6), kCorrupt, "snapshot-6");
  EXPECT_ERROR(timeline_.Get(7), kCorrupt, "snapshot-7");
}

TEST_F(TimelineTest, ResolvesIdsTagsAndTimes) {
  PublishRange(1, 9);
  ASSERT_OK(timeline_.AddTag("2020-01-01", SnapshotNumber(2)));
  ASSERT_OK(timeline_.AddTag("release", SnapshotNumber(5)));
  ExpireBelow(3);
  const auto resolve = [&](const std::string& when) { return IdOf(Must(timeline_.Resolve(when))); };
  EXPECT_EQ(resolve(""), 9);
  EXPECT_EQ(resolve("4"), 4);
  EXPECT_EQ(resolve("2020-01-01"), 2);
  for (int64_t id = 3; id <= 9; ++id) {
    EXPECT_EQ(resolve(FormatTimeMs(kStartMs + (id * 1000))), id);
    EXPECT_EQ(resolve(FormatTimeMs(kStartMs + (id * 1000) + 999)), id);
  }
  EXPECT_ERROR(timeline_.Resolve("2021-01-01"), kExpired, "the oldest available is 3");
  EXPECT_ERROR(timeline_.Resolve("relaese"), kNotFound, "did you mean 'release'");
  EXPECT_ERROR(timeline_.Resolve("../snapshot/snapshot-4"), kNotFound, "is not a snapshot id");
}

TEST_F(TimelineTest, OnlyOneCommitGetsAnId) {
  PublishRange(1, 2);
  EXPECT_FALSE(Must(timeline_.Publish(SnapshotNumber(2, "second"))));
  EXPECT_EQ(Must(timeline_.Latest())->commit_user, "first");
}

TEST_F(TimelineTest, SettlesALostReply) {
  spy_->After([](const StorageCall& call) {
    return call.op == StorageOp::kPutIfAbsent ? IoError("no reply") : Status::OK();
  });
  EXPECT_TRUE(Must(timeline_.Publish(SnapshotNumber(1))));
  EXPECT_FALSE(Must(timeline_.Publish(SnapshotNumber(1, "second"))));
}

TEST_F(TimelineTest, ASlowCommitDoesNotReuseAnExpiredId) {
  PublishRange(1, 5);
  ExpireBelow(5);
  EXPECT_FALSE(Must(timeline_.Publish(SnapshotNumber(1, "slow"))));
  EXPECT_FALSE(Must(timeline_.Publish(SnapshotNumber(3, "slow"))));

  // History moves on and expires between its check and its write.
  const Timeline other("/t", {.storage = memory_, .clock = clock_});
  spy_->Before([&](const StorageCall& call) {
    if (call.op != StorageOp::kPutIfAbsent) return Status::OK();
    for (const int64_t id : {6, 7}) EXPECT_TRUE(Must(other.Publish(SnapshotNumber(id))));
    ExpireBelow(7);
    clock_->Sleep(std::chrono::milliseconds(1));
    return Status::OK();
  });
  EXPECT_FALSE(Must(timeline_.Publish(SnapshotNumber(6, "slow"))));
  EXPECT_THAT(Must(timeline_.ListIds()), ElementsAre(7));
}

TEST_F(TimelineTest, ACommitStandsThoughItsPredecessorExpiresAtOnce) {
  PublishRange(1, 1);
  const Timeline other("/t", {.storage = memory_, .clock = clock_});
  spy_->After([&](const StorageCall& call) {
    if (call.op != StorageOp::kPutIfAbsent) return Status::OK();
    EXPECT_TRUE(Must(other.Publish(SnapshotNumber(3))));
    ExpireBelow(2);
    return Status::OK();
  });
  EXPECT_TRUE(Must(timeline_.Publish(SnapshotNumber(2))));
  EXPECT_THAT(Must(timeline_.ListIds()), ElementsAre(2, 3));
}

TEST_F(TimelineTest, KeepsTags) {
  PublishRange(1, 3);
  ASSERT_OK(timeline_.AddTag("b", SnapshotNumber(1)));
  ASSERT_OK(timeline_.AddTag("a", SnapshotNumber(3)));
  EXPECT_ERROR(timeline_.AddTag("a", SnapshotNumber(2)), kAlreadyExists, "'a'");
  EXPECT_ERROR(timeline_.AddTag("x/y", SnapshotNumber(2)), kInvalid, "slashes");
  EXPECT_ERROR(timeline_.AddTag("12", SnapshotNumber(2)), kInvalid, "snapshot id");
  ExpireBelow(3);
  EXPECT_ERROR(timeline_.AddTag("late", SnapshotNumber(2)), kExpired, "snapshot 2");
  EXPECT_OK(timeline_.AddTag("copy", SnapshotNumber(1)));
  EXPECT_EQ(IdOf(Must(timeline_.RemoveTag("b"))), 1);
  EXPECT_ERROR(timeline_.RemoveTag("b"), kNotFound, "no tag 'b'");
  EXPECT_THAT(Must(timeline_.Tags()),
              ElementsAre(Field(&Tag::name, "copy"), Field(&Tag::name, "a")));
}

TEST_F(TimelineTest, KeepsConsumers) {
  Put("consumer/consumer-billing", R"({"nextSnapshot":3})");
  EXPECT_EQ(Must(timeline_.Consumer("billing")).next_snapshot, 3);
  EXPECT_ERROR(timeline_.Consumer("../x"), kInvalid, "slashes");
  Put("consumer/consumer-broken", "[]");
  EXPECT_ERROR(timeline_.Consumers(), kCorrupt, "consumer-broken");
  ASSERT_OK(timeline_.RemoveConsumer("broken"));
  EXPECT_EQ(Must(timeline_.Consumers()).size(), 1);
  EXPECT_ERROR(timeline_.Consumer("broken"), kNotFound, "no consumer 'broken'");
}

}  // namespace
}  // namespace tarn
