// What every test needs.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"
#include "util/batch_stream.h"
#include "util/status.h"

#define ASSERT_OK(expression) ASSERT_EQ(::tarn::Outcome(expression), "OK")
#define EXPECT_OK(expression) EXPECT_EQ(::tarn::Outcome(expression), "OK")

/// Expects an error of ErrorKind::`kind` whose message contains `text`.
#define EXPECT_ERROR(expression, kind, text) \
  EXPECT_TRUE(::tarn::IsError(::arrow::ToStatus(expression), ::tarn::ErrorKind::kind, text))

/// Skips the test, visibly, unless `../shared/RELATIVE` is there.
#define SKIP_WITHOUT_SHARED(relative) \
  if (!::tarn::HasShared(relative)) GTEST_SKIP() << "no " << ::tarn::SharedPath(relative)

namespace tarn {

template <typename T>
std::string Outcome(const T& result) {
  return arrow::ToStatus(result).ToString();
}

testing::AssertionResult IsError(const Status& status, ErrorKind kind, std::string_view text);

/// Throws, which fails the test with the error's message.
void Must(const Status& status);

template <typename T>
T Must(Result<T> result) {
  Must(result.status());
  return std::move(result).ValueUnsafe();
}

/// A file or folder among the reference tables and data beside the checkout.
std::string SharedPath(std::string_view relative);
bool HasShared(std::string_view relative);

/// A file in the checkout.
std::string SourcePath(std::string_view relative);

/// A program of the build's environment, such as "minio".
std::string ToolPath(std::string_view name);

/// A fresh folder, removed with its contents at the end of the scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + '/' + std::string(name); }

 private:
  std::string path_;
};

/// Time that moves only when someone sleeps.
class FakeClock final : public Clock {
 public:
  explicit FakeClock(int64_t now_ms = 1'700'000'000'000) : now_ms_(now_ms) {}
  int64_t NowMs() override { return now_ms_; }
  void Sleep(std::chrono::milliseconds duration) override { now_ms_ += duration.count(); }

 private:
  std::atomic<int64_t> now_ms_;
};

/// `json` is like `[1, null, 3]`.
ArrayPtr ArrayOf(const std::shared_ptr<arrow::DataType>& type, std::string_view json);

/// `json` is like `[[1, "a"], [2, null]]`.
BatchPtr BatchOf(const SchemaPtr& schema, std::string_view json);

/// One line per row, like `1|a` and `2|null`.
std::vector<std::string> Lines(const BatchPtr& batch);
std::vector<std::string> Lines(BatchStream stream);
std::vector<std::string> Lines(const std::shared_ptr<arrow::RecordBatchReader>& reader);

}  // namespace tarn
