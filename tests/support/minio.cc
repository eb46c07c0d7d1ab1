#include "support/minio.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <vector>

#include "storage/local_storage.h"
#include "storage/posix.h"
#include "storage/router.h"

namespace tarn {
namespace {

Result<int> FreePort() {
  const posix::Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);  // NOLINT(*-reinterpret-cast)
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    return posix::LastError("find", "a free port");
  }
  return ntohs(address.sin_port);
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Result<std::unique_ptr<Minio>> Minio::Start(const std::string& program) {
  setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  auto server = std::make_unique<Minio>();
  std::string folder = std::filesystem::temp_directory_path() / "tarn-minio-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return posix::LastError("create", folder);
  server->folder_ = folder;
  ARROW_RETURN_NOT_OK(server->Launch(program));
  ARROW_RETURN_NOT_OK(At(program, server->AwaitReady()));
  return server;
}

Result<Minio*> Minio::Shared(const std::string& program) {
  static const Result<std::unique_ptr<Minio>> kServer = Start(program);
  ARROW_RETURN_NOT_OK(kServer);
  return kServer->get();
}

Minio::~Minio() {
  if (process_ > 0) {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

std::shared_ptr<Storage> Minio::NewStorage() const {
  return RouteByScheme(MakeLocalStorage(), MakeS3Storage(options_));
}

std::string Minio::NewBucket() {
  // On a single drive, each folder is a bucket.
  const std::string name = Format("bucket-{}", ++buckets_);
  std::filesystem::create_directories(folder_ + "/data/" + name);
  return "s3://" + name;
}

Status Minio::Launch(const std::string& program) {
  ARROW_ASSIGN_OR_RAISE(const int port, FreePort());
  const std::string address = Format("127.0.0.1:{}", port);
  options_ = {.endpoint = "http://" + address,
              .region = "us-east-1",
              .access_key = "tarn-test",
              .secret_key = "tarn-test-secret"};
  std::vector<std::string> command = {program,     "server", "--quiet",
                                      "--address", address,  folder_ + "/data"};
  std::vector<std::string> environment = {"HOME=" + folder_,
                                          "PATH=/usr/bin:/bin",
                                          "MINIO_ROOT_USER=" + options_.access_key,
                                          "MINIO_ROOT_PASSWORD=" + options_.secret_key,
                                          "MINIO_UPDATE=off",
                                          "MINIO_BROWSER=off",
                                          "MINIO_CALLHOME_ENABLE=off"};
  const std::vector<char*> arguments = Pointers(command);
  const std::vector<char*> variables = Pointers(environment);
  process_ = fork();
  if (process_ < 0) return posix::LastError("start", program);
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that crashes leaves no server behind.
    execve(arguments[0], arguments.data(), variables.data());
    _exit(1);
  }
  return Status::OK();
}

Status Minio::AwaitReady() {
  S3Options impatient = options_;
  impatient.attempts = 1;
  const auto storage = MakeS3Storage(impatient);
  const std::string bucket = NewBucket();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (true) {
    Status status = storage->Put(bucket + "/ready", "", Storage::Durability::kHint);
    if (status.ok() || std::chrono::steady_clock::now() > deadline) return status;
    if (waitpid(process_, nullptr, WNOHANG) == process_) {
      process_ = 0;
      return IoError("the server did not start");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace tarn
