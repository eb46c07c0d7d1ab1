#include "storage/s3_upload.h"

#include <arrow/io/interfaces.h>

#include <deque>
#include <utility>
#include <vector>

#include "util/log.h"
#include "util/parallel.h"

namespace tarn {
namespace {

class S3Upload final : public arrow::io::OutputStream {
 public:
  S3Upload(std::shared_ptr<S3Client> client, std::shared_ptr<Executor> uploads, std::string path,
           int64_t part_bytes)
      : client_(std::move(client)),
        uploads_(std::move(uploads)),
        path_(std::move(path)),
        part_bytes_(part_bytes) {}

  ~S3Upload() override { Discard(); }
  S3Upload(const S3Upload&) = delete;
  S3Upload& operator=(const S3Upload&) = delete;

  using arrow::io::OutputStream::Write;

  Status Write(const void* data, int64_t length) override {
    if (closed_) return Invalid("cannot write {}: it is closed", path_);
    position_ += length;
    for (std::string_view bytes(static_cast<const char*>(data), length);
         !bytes.empty() && failure_.ok();) {
      if (buffer_.size() == NextPartBytes()) {
        failure_ = SendPart();
        buffer_.reserve(NextPartBytes());
      }
      const std::string_view taken = bytes.substr(0, NextPartBytes() - buffer_.size());
      buffer_.append(taken);
      bytes.remove_prefix(taken.size());
    }
    return failure_;
  }

  Status Close() override {
    if (std::exchange(closed_, true)) return failure_;
    if (failure_.ok()) failure_ = upload_.empty() ? client_->Put(path_, buffer_) : Finish();
    Discard();
    return failure_;
  }

  Status Abort() override {
    closed_ = true;
    Discard();
    return Status::OK();
  }

  bool closed() const override { return closed_; }
  Result<int64_t> Tell() const override { return position_; }

 private:
  static constexpr size_t kPartsInFlight = 4;

  // An upload has at most 10,000 parts, so they double after every thousand.
  size_t NextPartBytes() const { return part_bytes_ << (parts_.size() / 1000); }

  Status SendPart() {
    std::string bytes = std::exchange(buffer_, {});
    if (upload_.empty()) {
      ARROW_ASSIGN_OR_RAISE(upload_, client_->StartUpload(path_));
    }
    ARROW_RETURN_NOT_OK(WaitUntilInFlight(kPartsInFlight - 1));
    S3Client::Part& part = parts_.emplace_back();
    in_flight_.emplace_back(*uploads_, [this, &part, number = static_cast<int>(parts_.size()),
                                        bytes = std::move(bytes)] {
      return client_->UploadPart(path_, upload_, number, bytes).Value(&part);
    });
    return Status::OK();
  }

  Status WaitUntilInFlight(size_t count) {
    for (; in_flight_.size() > count; in_flight_.pop_front()) {
      ARROW_RETURN_NOT_OK(in_flight_.front().Wait());
    }
    return Status::OK();
  }

  Status Finish() {
    ARROW_RETURN_NOT_OK(SendPart());
    ARROW_RETURN_NOT_OK(WaitUntilInFlight(0));
    Status status =
        client_->FinishUpload(path_, upload_, std::vector(parts_.begin(), parts_.end()));
    if (Is(status, ErrorKind::kNotFound)) {
      // Either an earlier try landed, or somebody aborted the upload. Nobody else uses the name.
      const auto object = client_->Head(path_);
      const bool landed = object.ok() && object->info.size == position_;
      status = landed ? Status::OK() : IoError("cannot write {}: its upload was aborted", path_);
    }
    if (status.ok()) upload_.clear();
    return status;
  }

  void Discard() {
    in_flight_.clear();
    std::string().swap(buffer_);
    if (upload_.empty()) return;
    const Status status = client_->AbortUpload(path_, std::exchange(upload_, {}));
    if (!status.ok()) LogInfo(status.message());
  }

  const std::shared_ptr<S3Client> client_;
  const std::shared_ptr<Executor> uploads_;
  const std::string path_;
  const size_t part_bytes_;
  std::string upload_;  // Empty unless a multipart upload is open.
  std::string buffer_;
  std::deque<S3Client::Part> parts_;  // Each is filled in by its task; growth moves none.
  std::deque<Task> in_flight_;
  int64_t position_ = 0;
  bool closed_ = false;
  Status failure_;
};

}  // namespace

std::shared_ptr<arrow::io::OutputStream> StartS3Upload(std::shared_ptr<S3Client> client,
                                                       std::shared_ptr<Executor> uploads,
                                                       std::string path, int64_t part_bytes) {
  return std::make_shared<S3Upload>(std::move(client), std::move(uploads), std::move(path),
                                    part_bytes);
}

}  // namespace tarn
