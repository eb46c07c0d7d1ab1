#include "ingest/rejects.h"

#include <algorithm>

#include "ingest/change_feed.h"

namespace tarn::ingest {
namespace {

// Where the text may be cut between records: within a change of key only if nowhere else.
std::vector<size_t> CutsIn(std::string_view text, const TextFormat& format) {
  std::vector<size_t> all;
  std::vector<size_t> harmless;
  KeyChangeWatch watch(format.kind);
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(format.RecordEnd(text, start), text.size());
    const bool follows_delete = watch.open_delete().has_value();
    watch.Note(text.substr(start, end - start), start);
    if (start == 0) continue;
    all.push_back(start);
    if (!follows_delete || watch.open_delete() == start) harmless.push_back(start);
  }
  return harmless.empty() ? all : harmless;
}

Block PartOfBlock(const Block& block, size_t begin, size_t end, const TextFormat& format) {
  const std::string_view text = block.text;
  return {std::string(text.substr(begin, end - begin)),
          block.first_line + CountOf(format.line_end, text.substr(0, begin))};
}

RejectedRow AsRejected(const Block& record, const Status& reason, const TextFormat& format) {
  const std::string_view text = record.text;
  const size_t begin = std::min(text.find_first_not_of("\r\n"), text.size());
  return {.line = record.first_line + CountOf(format.line_end, text.substr(0, begin)),
          .reason = reason.message(),
          .text = std::string(text.substr(begin, text.find_last_not_of("\r\n") + 1 - begin))};
}

}  // namespace

Result<std::vector<RejectedRow>> WorkAroundBadRecords(const Block& block, const TextFormat& format,
                                                      const std::function<Status(Block)>& work) {
  std::vector<RejectedRow> rejected;
  const Status status = work(block);
  if (status.ok()) return rejected;
  if (!Is(status, ErrorKind::kInvalid)) return status;
  const std::vector<size_t> cuts = CutsIn(block.text, format);
  if (cuts.empty()) return std::vector{AsRejected(block, status, format)};
  const size_t middle = cuts[cuts.size() / 2];
  for (const auto& [begin, end] :
       {std::pair(size_t{0}, middle), std::pair(middle, block.text.size())}) {
    ARROW_ASSIGN_OR_RAISE(
        auto more, WorkAroundBadRecords(PartOfBlock(block, begin, end, format), format, work));
    std::ranges::move(more, std::back_inserter(rejected));
  }
  return rejected;
}

Status RejectReporter::Report(RejectedRow row) {
  if (!reported_.insert(row.line).second) return Status::OK();
  row.file = input_.name();
  return settings_.on_reject(row);
}

Status RejectReporter::Report(int64_t line, const Status& reason) {
  if (reported_.contains(line)) return Status::OK();
  if (!reader_ || line <= block_.first_line) {
    ARROW_ASSIGN_OR_RAISE(reader_, BlockReader::Open(input_, format_));
    block_ = {};
  }
  while (true) {
    const std::string_view text = block_.text;
    for (int64_t at = 0, at_line = block_.first_line; at < std::ssize(text);) {
      const size_t end = std::min(format_.RecordEnd(text, at), text.size());
      const std::string_view record = text.substr(at, end - at);
      const int64_t line_ends = CountOf(format_.line_end, record);
      if (line < at_line + line_ends + (record.ends_with(format_.line_end) ? 0 : 1)) {
        return Report(AsRejected({std::string(record), at_line}, reason, format_));
      }
      at_line += line_ends;
      at = static_cast<int64_t>(end);
    }
    if (reader_->done()) return reason;
    ARROW_ASSIGN_OR_RAISE(block_, reader_->Next());
  }
}

}  // namespace tarn::ingest
