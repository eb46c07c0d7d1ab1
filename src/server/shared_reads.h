// The keys that the connections of one event loop ask for at the same time, as one batch. A probe
// costs about as much to set up as 30 keys do to look up.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/row_finder.h"

namespace tarn::server {

/// For one thread. It checks no grant, so each connection does before it joins.
class SharedReads {
 public:
  /// Keys of one table. It takes more until the first of its members asks for the rows.
  class Batch {
   public:
    Batch(ServerState& state, const Caller& server, const std::string& table)
        : table_(table), finder_(state, server, table) {}

    /// Null if any key is bad or has to wait. Each member then looks its own up.
    const RowFinder* Rows();

   private:
    friend class SharedReads;

    const std::string table_;
    RowFinder finder_;
    std::vector<std::string_view> keys_;
    int members_ = 0;
    std::optional<bool> answered_;
  };

  struct Leave {
    void operator()(Batch* batch) const;
  };

  struct Member {
    std::unique_ptr<Batch, Leave> batch;
    uint32_t first_row = 0;
  };

  explicit SharedReads(ServerState& state) : state_(state) {}

  /// The text of `keys` must stay until the member has asked for the rows.
  Member Join(const ServedTable& table, std::span<const std::string_view> keys);

 private:
  ServerState& state_;
  const Caller server_ = Caller::Server();
  std::vector<std::unique_ptr<Batch>> batches_;  // Those without members are kept to be used again.
};

}  // namespace tarn::server
