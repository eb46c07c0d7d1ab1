// One contract, held by local disk, by S3 and by the storage in memory that other tests trust.
#include "tarn/storage.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <sys/resource.h>

#include <filesystem>
#include <thread>

#include "storage/path.h"
#include "support/memory_storage.h"
#include "support/minio.h"
#include "support/testing.h"
#include "util/parallel.h"

namespace tarn {
namespace {

using std::chrono::hours;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using testing::UnorderedElementsAre;
using testing::UnorderedElementsAreArray;

constexpr auto kDurable = Storage::Durability::kDurable;
constexpr auto kHint = Storage::Durability::kHint;

std::string Noise(size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += 61) bytes[i] = static_cast<char>(i * 2654435761U >> 13);
  return bytes;
}

Status WriteFile(Storage& storage, const std::string& path, std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const auto out, storage.Create(path));
  // Writes of every size, below and above any buffer's.
  for (size_t step = 1; !bytes.empty(); step = (step * 7 % 3'000'017) + 1) {
    ARROW_RETURN_NOT_OK(out->Write(bytes.substr(0, step)));
    bytes.remove_prefix(std::min(step, bytes.size()));
  }
  return out->Close();
}

class StorageTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "s3") {
      Minio& minio = *Must(Minio::Shared(ToolPath("minio")));
      S3Options options = minio.options();
      options.page_size = 3;
      options.part_bytes = 5 << 20;
      storage_ = MakeS3Storage(options);
      root_ = minio.NewBucket() + "/table";
    } else {
      storage_ = GetParam() == "local" ? Storage::Default() : MemoryStorage::Make();
      root_ = folder_ / "table";
    }
  }

  Storage& storage() const { return *storage_; }
  const std::string& root() const { return root_; }

  std::vector<std::string> Listed(const std::string& directory) const {
    std::vector<std::string> names;
    for (const FileInfo& entry : Must(storage_->List(directory))) {
      names.push_back(entry.path.substr(root_.size()) +
                      (entry.is_directory ? "/" : Format(" {}", entry.size)));
    }
    return names;
  }

 private:
  TempDir folder_;
  std::shared_ptr<Storage> storage_;
  std::string root_;
};

INSTANTIATE_TEST_SUITE_P(, StorageTest, testing::Values("local", "memory", "s3"),
                         [](const auto& info) { return info.param; });

TEST_P(StorageTest, GivesBackWhatWasWritten) {
  for (const size_t size : {0, 1, 100'000, 5 << 20, (10 << 20) + 17}) {
    SCOPED_TRACE(size);
    const std::string path = Format("{}/a/b/file-{}", root(), size);
    const std::string bytes = Noise(size);
    ASSERT_OK(WriteFile(storage(), path, bytes));
    ASSERT_OK(storage().Sync({&path, 1}));
    EXPECT_TRUE(Must(storage().Read(path)) == bytes);
    const FileInfo info = Must(storage().Stat(path));
    EXPECT_EQ(info.size, size);
    EXPECT_NEAR(info.modified_ms, Clock::System()->NowMs(), 120'000);
    for (const int64_t known : {int64_t{-1}, info.size}) {
      const auto file = Must(storage().Open(path, known));
      EXPECT_EQ(Must(file->GetSize()), size);
      EXPECT_EQ(Must(file->ReadAt(size / 2, 10))->ToString(), bytes.substr(size / 2, 10));
      EXPECT_TRUE(Must(file->Read(size + 5))->ToString() == bytes);
      EXPECT_EQ(Must(file->ReadAt(size + 1, 10))->size(), 0);
      EXPECT_ERROR(file->ReadAt(-4, 4), kCorrupt, path);
    }
  }
}

TEST_P(StorageTest, SaysWhatIsMissing) {
  const std::string path = root() + "/none/file";
  EXPECT_ERROR(storage().Read(path), kNotFound, path);
  EXPECT_ERROR(storage().Open(path, -1), kNotFound, path);
  EXPECT_ERROR(storage().Stat(path), kNotFound, path);
  const auto file = storage().Open(path, 10);
  EXPECT_ERROR(file.ok() ? (*file)->ReadAt(0, 1).status() : file.status(), kNotFound, path);
  EXPECT_THAT(Listed(path), IsEmpty());
  EXPECT_OK(storage().Walk(path, [](const FileInfo&) { return Invalid("visited"); }));
  EXPECT_OK(storage().Delete(path));
  EXPECT_OK(storage().DeleteUnfinished(path));
  EXPECT_OK(storage().DeleteEmptyDirectory(path));
}

TEST_P(StorageTest, LetsExactlyOneRacerReplaceWhatAllHaveRead) {
  const std::string path = root() + "/boundary";
  EXPECT_ERROR(storage().Replace(path, "", "new"), kNotFound, "boundary");
  ASSERT_OK(storage().PutIfAbsent(path, "first"));
  const auto pool = Executor::Pool(8);
  for (int round = 0; round < 4; ++round) {
    const std::string read = Must(storage().Read(path));
    std::atomic<int> winners = 0;
    ASSERT_OK(ParallelFor(*pool, 8, [&](size_t racer) {
      Status status = storage().Replace(path, read, Format("{} {}", round, racer));
      winners += status.ok() ? 1 : 0;
      return Is(status, ErrorKind::kConflict) ? Status::OK() : status;
    }));
    EXPECT_EQ(winners, 1);
    EXPECT_THAT(Must(storage().Read(path)), testing::StartsWith(std::to_string(round)));
  }
  EXPECT_EQ(Listed(root()).size(), 1) << "temporary files are left";
}

TEST_P(StorageTest, DeletesManyFilesWhetherOrNotTheyAreThere) {
  std::vector<std::string> paths;
  for (const char* name : {"a", "b & <c>", "d", "missing"}) paths.push_back(root() + '/' + name);
  for (int i = 0; i < 3; ++i) ASSERT_OK(storage().Put(paths[i], "x", kHint));
  ASSERT_OK(storage().DeleteMany(std::span(paths).subspan(1)));
  ASSERT_EQ(Listed(root()).size(), 1);
  EXPECT_OK(storage().Stat(paths[0]));
}

TEST_P(StorageTest, LetsExactlyOneRacerCreateAFile) {
  const auto pool = Executor::Pool(8);
  for (int round = 0; round < 4; ++round) {
    const std::string path = Format("{}/snapshot/snapshot-{}", root(), round);
    std::atomic<int> winners = 0;
    std::atomic<size_t> winner = 0;
    ASSERT_OK(ParallelFor(*pool, 8, [&](size_t racer) {
      Status status = storage().PutIfAbsent(path, Format("racer {}", racer));
      if (!status.ok()) return Is(status, ErrorKind::kAlreadyExists) ? Status::OK() : status;
      ++winners;
      winner = racer;
      return status;
    }));
    EXPECT_EQ(winners, 1);
    EXPECT_EQ(Must(storage().Read(path)), Format("racer {}", winner.load()));
  }
  EXPECT_EQ(Listed(root() + "/snapshot").size(), 4) << "temporary files are left";
}

TEST_P(StorageTest, ReplacesAFileWhole) {
  const std::string path = root() + "/LATEST";
  ASSERT_OK(storage().Put(path, "longer", kDurable));
  EXPECT_EQ(Must(Must(storage().Open(path, -1))->Read(9))->ToString(), "longer");
  ASSERT_OK(storage().Put(path, "LONGER", kHint));
  EXPECT_EQ(Must(Must(storage().Open(path, -1))->Read(9))->ToString(), "LONGER");
  ASSERT_OK(storage().Put(path, "", kHint));
  EXPECT_THAT(Listed(root()), ElementsAre("/LATEST 0"));
}

TEST_P(StorageTest, ListsAndWalksAwkwardNames) {
  std::vector<std::string> paths;
  for (const char* name :
       {"a", "a-b", "ab/c", "d=a b+c%2F&é<?#>/bucket-0/x", "e/f/g", "e/h", ".i"}) {
    paths.push_back(root() + '/' + name);
    ASSERT_OK(storage().Put(paths.back(), "12", kHint));
  }
  ASSERT_OK(storage().Put(root() + "-sibling/file", "", kHint));
  EXPECT_THAT(Listed(root()),
              UnorderedElementsAre("/a 2", "/a-b 2", "/ab/", "/d=a b+c%2F&é<?#>/", "/e/", "/.i 2"));
  ASSERT_OK(storage().DeleteEmptyDirectory(root() + "/e"));
  EXPECT_ERROR(storage().Walk(root(), [](const FileInfo&) { return Invalid("stop"); }), kInvalid,
               "stop");

  std::vector<std::string> walked;
  ASSERT_OK(storage().Walk(root(), [&](const FileInfo& file) {
    walked.push_back(file.path);
    return storage().Delete(file.path);
  }));
  EXPECT_THAT(walked, UnorderedElementsAreArray(paths));
  ASSERT_OK(storage().DeleteEmptyDirectory(root() + "/e/f"));
  EXPECT_THAT(Listed(root() + "/e"), IsEmpty());
}

TEST_P(StorageTest, KeepsAWakeUpForTheNextWait) {
  const auto watch = storage().Watch(root());
  watch->Wake();
  watch->Wait(hours(1));
  const std::jthread waker([&] { watch->Wake(); });
  watch->Wait(std::chrono::milliseconds::max());
  watch->Wait(std::chrono::milliseconds(1));
}

TEST(LocalStorageTest, NoticesFilesEvenInADirectoryThatComesLater) {
  const TempDir folder;
  const auto storage = Storage::Default();
  const auto watch = storage->Watch(folder / "snapshot");
  for (int round = 0; round < 4; ++round) {
    const std::string path = folder / Format("snapshot/{}", round);
    if (round == 2) std::filesystem::remove_all(folder / "snapshot");
    const std::jthread writer([&] { EXPECT_OK(storage->PutIfAbsent(path, "x")); });
    int waits = 0;
    for (; !storage->Stat(path).ok(); ++waits) watch->Wait(hours(1));
    EXPECT_LT(waits, 10) << "it spins";
  }
}

TEST(LocalStorageTest, HoldsMoreHandlesThanTheProcessHasDescriptors) {
  const TempDir folder;
  const auto storage = Storage::Default();
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit tight{.rlim_cur = 128, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &tight);
  std::vector<std::string> paths;
  std::vector<std::shared_ptr<arrow::io::OutputStream>> streams;
  std::vector<std::shared_ptr<arrow::io::RandomAccessFile>> files;
  for (int i = 0; i < 300; ++i) {
    paths.push_back(folder / Format("{}", i));
    streams.push_back(Must(storage->Create(paths.back())));
    Must(streams.back()->Write(paths.back()));
    Must(streams.back()->Flush());
  }
  for (int i = 0; i < 300; ++i) {
    Must(streams[i]->Write("!"));
    Must(streams[i]->Close());
    files.push_back(Must(storage->Open(paths[i], -1)));
  }
  for (int i = 0; i < 300; ++i) EXPECT_EQ(Must(files[i]->Read(999))->ToString(), paths[i] + "!");
  setrlimit(RLIMIT_NOFILE, &before);

  EXPECT_OK(storage->Sync(paths));
  paths.push_back(folder / "missing");
  EXPECT_ERROR(storage->Sync(paths), kNotFound, "missing");
}

TEST(LocalStorageTest, RefusesWhatIsNotAWholeFile) {
  const TempDir folder;
  const auto storage = Storage::Default();
  ASSERT_OK(WriteFile(*storage, folder / "file", "0123456789"));
  EXPECT_ERROR(storage->Create(folder / "file"), kAlreadyExists, "file");
  EXPECT_ERROR(storage->Create(folder / "file/below"), kIo, "Not a directory");
  EXPECT_ERROR(storage->Read(folder.path()), kIo, "not a regular file");
  const auto file = Must(storage->Open("file:" + folder / "file", 10));
  std::filesystem::resize_file(folder / "file", 4);
  EXPECT_ERROR(file->ReadAt(0, 10), kCorrupt, "cut short");
}

TEST(LocalStorageTest, NeverWalksOutThroughALink) {
  const TempDir folder;
  const auto storage = Storage::Default();
  ASSERT_OK(storage->Put(folder / "outside/precious", "x", kHint));
  std::filesystem::create_directory(folder / "table");
  std::filesystem::create_directory_symlink(folder / "outside", folder / "table/link");
  EXPECT_OK(
      storage->Walk(folder / "table", [](const FileInfo& f) { return Invalid("{}", f.path); }));
  EXPECT_TRUE(Must(storage->List(folder / "table")).at(0).is_directory);
}

TEST(MemoryStorageTest, LosesExactlyWhatWasNotDurable) {
  const auto storage = MemoryStorage::Make();
  const std::string synced = "/t/synced";
  ASSERT_OK(WriteFile(*storage, synced, "1"));
  ASSERT_OK(storage->Sync({&synced, 1}));
  ASSERT_OK(WriteFile(*storage, "/t/unsynced", "2"));
  ASSERT_OK(WriteFile(*storage, "s3://b/object", "3"));
  ASSERT_OK(storage->PutIfAbsent("/t/hint", "old"));
  ASSERT_OK(storage->Put("/t/hint", "new", kHint));
  const auto open = Must(storage->Create("/t/open"));
  storage->LosePower();
  EXPECT_ERROR(open->Close(), kIo, "power");
  EXPECT_THAT(storage->Files(),
              ElementsAre(Pair("/t/hint", "old"), Pair(synced, "1"), Pair("s3://b/object", "3")));
}

TEST(SpyStorageTest, FailsTheCallsThatItIsToldTo) {
  const auto outcome = [](Fault fault) {
    const auto memory = MemoryStorage::Make();
    const auto spy = SpyStorage::Make(memory);
    spy->FailCall(2, fault);
    std::string text;
    for (const char* path : {"/a", "/b", "/c"})
      text += spy->PutIfAbsent(path, "x").ok() ? '+' : '-';
    for (const auto& [path, bytes] : memory->Files()) text += path;
    EXPECT_EQ(spy->Count(StorageOp::kPutIfAbsent), 3);
    return text;
  };
  EXPECT_EQ(outcome(Fault::kOnce), "+-+/a/c");
  EXPECT_EQ(outcome(Fault::kLasting), "+--/a");
  EXPECT_EQ(outcome(Fault::kLostReply), "+-+/a/b/c");
  EXPECT_EQ(outcome(Fault::kLostReplyThenLasting), "+--/a/b");
}

TEST(PathTest, HasOneSpellingPerLocation) {
  const std::string here = std::filesystem::current_path();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"/a//b/./c/", "/a/b/c"},
      {"/", "/"},
      {"/no-such/x/../y", "/no-such/y"},
      {"lake/t", here + "/lake/t"},
      {"a:b", here + "/a:b"},
      {"file:/a/d=1%3A0 x", "/a/d=1%3A0 x"},
      {"file:///a/", "/a"},
      {"FILE://localhost/a", "/a"},
      {"s3://b", "s3://b"},
      {"s3a://b//k/", "s3://b/k"}};
  for (const auto& [given, normal] : cases) EXPECT_EQ(Must(NormalizeLocation(given)), normal);
  EXPECT_ERROR(NormalizeLocation("hdfs://host/t"), kUnsupported, "'hdfs'");
  EXPECT_ERROR(Storage::Default()->Read("gs://b/t"), kUnsupported, "'gs'");
  for (const char* bad :
       {"", "s3://", "s3:/b", "s3:///k", "s3://b/../c", "s3://u@b/k", "file://h/a"}) {
    EXPECT_ERROR(NormalizeLocation(bad), kInvalid, "") << bad;
  }
}

TEST(PathTest, TakesPathsApart) {
  EXPECT_EQ(BaseName("s3://b/k/name"), "name");
  EXPECT_EQ(ParentOf("s3://b/k"), "s3://b");
  EXPECT_EQ(ParentOf("s3://b"), "s3://b");
  EXPECT_EQ(ParentOf("/a"), "/");
  EXPECT_EQ(ToUri("/a"), "file:/a");
  EXPECT_TRUE(IsLocal("file:/a") && IsLocal("/s3://a") && !IsLocal("s3://b"));
  EXPECT_TRUE(IsWithin("/a/b", "/a") && IsWithin("/a", "/a") && !IsWithin("/ab", "/a"));
}

}  // namespace
}  // namespace tarn
