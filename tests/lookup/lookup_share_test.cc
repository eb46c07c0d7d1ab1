// Lookups that keep only some of a table's buckets.
#include "lookup_fixture.h"

namespace tarn {
namespace {

using LookupShareTest = LookupFixture;

TEST_F(LookupShareTest, EachShareKeepsItsOwnBucketsAndAnswersEveryKey) {
  const auto table = Create({{"bucket", "7"}});
  Must(table->Upsert(Rows(Range(0, 700))));
  for (int32_t index = 0; index < 3; ++index) {
    const auto lookup = WarmLookup(table, {.share = {index, 3}});
    const int64_t buckets = index == 0 ? 3 : 2;
    EXPECT_EQ(lookup->stats().builds, buckets);
    Keys own;
    for (const int64_t key : Range(0, 700)) {
      const int32_t share = Must(lookup->ShareOf(std::array{Cell(key)}, 3));
      // A float is no plain key, and takes the other way.
      EXPECT_EQ(Must(lookup->ShareOf(std::array{Cell(static_cast<double>(key))}, 3)), share);
      if (share == index) own.push_back(key);
    }
    EXPECT_GT(own.size(), 150);
    EXPECT_TRUE(FindsAll(*lookup, own));
    EXPECT_EQ(lookup->stats().cold_reads, 0);
    for (int round = 0; round < 2; ++round) EXPECT_TRUE(FindsAll(*lookup, Range(0, 700)));
    EXPECT_EQ(lookup->stats().cold_reads, 2 * (7 - buckets));
    EXPECT_EQ(lookup->stats().builds, buckets);
  }
}

TEST_F(LookupShareTest, WhatCannotBeSharedIsRefused) {
  const auto table = Create({{"bucket", "-1"}});
  EXPECT_ERROR(table->NewLookup({.share = {2, 2}}), kInvalid, "no share 2 of 2");
  EXPECT_ERROR(table->NewLookup({.by = {"v"}, .share = {0, 2}}), kUnsupported, "only by its key");
  const auto lookup = Must(table->NewLookup({.share = {1, 2}}));
  EXPECT_ERROR(lookup->ShareOf(std::array{Cell(int64_t{1})}, 2), kUnsupported, "no fixed buckets");
}

}  // namespace
}  // namespace tarn
