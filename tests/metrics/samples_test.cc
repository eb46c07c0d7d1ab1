#include <thread>

#include "logical/fixture.h"

namespace tarn::metrics {
namespace {

using logical::Lake;
using logical::NamesIn;

TEST(SamplesTest, AreReadBackBetweenInclusiveTimes) {
  const Lake lake;
  const auto tables = lake.Open();
  SampleBatch batch;
  for (const char* metric : {"up", "down"}) {
    ASSERT_OK(batch.AddSeries(metric, std::array{Label{"job", "api"}}));
    for (const int64_t time_ms : {-2, -1, 0, 1}) batch.AddSample(time_ms, 0.5);
  }
  Must(tables->WriteSamples(batch));
  std::vector<int64_t> times_ms;
  ASSERT_OK(tables->ReadSeries({{"up", "unknown"}, -1, 0}, [&](const Series& series) {
    times_ms.insert(times_ms.end(), series.times_ms.begin(), series.times_ms.end());
    return Status::OK();
  }));
  EXPECT_THAT(times_ms, testing::ElementsAre(-1, 0));
}

TEST(SamplesTest, ASeriesWhoseLabelsAreKnownIsReadWithoutTheRestOfItsMetric) {
  const Lake lake;
  const auto tables = lake.Open();
  SampleBatch batch;
  const auto random = Random::Seeded(1);
  for (int host = 0; host < 3000; ++host) {
    const std::string name = Format("host-{}", host);
    ASSERT_OK(batch.AddSeries("up", std::array{Label{"host", name}, Label{"job", "api"}}));
    for (int64_t time_ms = 0; time_ms < 100; ++time_ms) {
      batch.AddSample(time_ms, static_cast<double>(random->Next()));
    }
  }
  Must(tables->WriteSamples(batch));
  const auto bytes_for = [&](std::vector<Label> known) {
    lake.spy->Reset();
    size_t samples = 0;
    Must(tables->ReadSeries(
        {.metrics = {"up"},
         .wanted = [](auto, auto labels) { return labels[0].value == "host-17"; },
         .known_labels = std::move(known)},
        [&](const Series& series) {
          samples += series.values.size();
          return Status::OK();
        }));
    EXPECT_EQ(samples, 100);
    return lake.spy->Counts(".parquet").bytes_read;
  };
  EXPECT_LT(bytes_for({{"job", "api"}, {"host", "host-17"}}), bytes_for({{"job", "api"}}) / 5);
}

TEST(SamplesConcurrencyTest, RacingCreatorsMakeOneTableWithEveryLabel) {
  const Lake lake;
  constexpr int kSenders = 8;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < kSenders; ++i) {
      threads.emplace_back([&, i] {
        const std::string label = Format("label{}", i);
        SampleBatch batch;
        for (const char* metric : {"up", "down"}) {
          EXPECT_OK(batch.AddSeries(metric, std::array{Label{label, "x"}}));
          batch.AddSample(1000, i);
        }
        const auto tables = LogicalTables::OpenOrCreate(Lake::kRoot, {}, lake.runtime());
        ASSERT_OK(tables);
        EXPECT_OK((*tables)->WriteSamples(batch));
      });
    }
  }
  const auto tables = lake.Open();
  EXPECT_THAT(NamesIn(*tables), testing::ElementsAre("down", "up"));
  int series = 0;
  ASSERT_OK(tables->ReadSeries({.metrics = {"up", "down"}}, [&](const Series& one) {
    EXPECT_EQ(one.labels.size(), 1);
    EXPECT_EQ(one.labels[0].name, Format("label{}", one.values[0]));
    ++series;
    return Status::OK();
  }));
  EXPECT_EQ(series, 2 * kSenders);
}

}  // namespace
}  // namespace tarn::metrics
