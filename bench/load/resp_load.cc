// Sends one command to a Redis port on loopback again and again, and prints a line of JSON.
//
//   resp-load PORT PASSWORD KEYS SECONDS CONNECTIONS DEPTH RATE WORD...
//
// Each `#` of a word becomes a random number below KEYS. With a RATE of 0, each connection keeps
// DEPTH commands under way. Otherwise RATE are sent a second, whether or not replies have come, and
// a latency counts from when its command was due.
//
// redis-benchmark has no fixed rate, and spends more on parsing a reply than a server on making it.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr size_t kKeyDigits = 9;

int64_t NowNs() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

class Command {
 public:
  Command(std::span<const std::string> words, uint32_t keys)
      : text_('*' + std::to_string(words.size()) + "\r\n"), keys_(keys) {
    for (std::string word : words) {
      const size_t mark = word.find('#');
      if (mark != std::string::npos) word.replace(mark, 1, kKeyDigits, '0');
      text_ += '$' + std::to_string(word.size()) + "\r\n";
      if (mark != std::string::npos) key_ends_.push_back(text_.size() + mark + kKeyDigits);
      text_ += word + "\r\n";
    }
  }

  const std::string& Next() {
    for (const size_t end : key_ends_) {
      auto key = static_cast<uint32_t>((random_() >> 32) * keys_ >> 32);
      for (size_t digit = 1; digit <= kKeyDigits; ++digit, key /= 10) {
        text_[end - digit] = static_cast<char>('0' + key % 10);
      }
    }
    return text_;
  }

 private:
  std::string text_;
  std::vector<size_t> key_ends_;
  uint32_t keys_;
  std::mt19937_64 random_{std::random_device()()};
};

class Connection {
 public:
  explicit Connection(uint16_t port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    const int yes = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
    if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
      throw std::runtime_error("cannot connect");
    }
  }

  int descriptor() const { return socket_; }
  size_t under_way() const { return due_ns_.size(); }

  void Send(Command& command, size_t count, int64_t due_ns) {
    output_.clear();
    for (size_t i = 0; i < count; ++i) output_ += command.Next();
    due_ns_.insert(due_ns_.end(), count, due_ns);
    if (send(socket_, output_.data(), output_.size(), 0) != std::ssize(output_)) {
      throw std::runtime_error("cannot send");
    }
  }

  // Reads once, and notes each reply that is now whole. An error or a null is a wrong answer.
  void Receive(std::vector<int64_t>& latencies_ns) {
    const ssize_t size = recv(socket_, input_.data() + held_, input_.size() - held_, 0);
    if (size <= 0) throw std::runtime_error("the connection has ended");
    const int64_t now_ns = NowNs();
    std::string_view rest(input_.data(), held_ + size);
    for (size_t end = 0; (end = rest.find('\n')) != rest.npos;) {
      int64_t length = 0;
      std::from_chars(rest.data() + 1, rest.data() + end, length);
      if (rest[0] == '-' || length < 0) throw std::runtime_error(std::string(rest.substr(0, end)));
      const size_t taken = end + 1 + (rest[0] == '$' ? length + 2 : 0);
      if (taken > rest.size()) break;
      values_left_ += (rest[0] == '*' ? length : 0) - 1;
      rest.remove_prefix(taken);
      if (values_left_ > 0) continue;
      values_left_ = 1;
      latencies_ns.push_back(now_ns - due_ns_.front());
      due_ns_.pop_front();
    }
    held_ = rest.size();
    std::memmove(input_.data(), rest.data(), held_);
  }

 private:
  int socket_;
  std::string output_;
  std::vector<char> input_ = std::vector<char>(256 << 10);
  size_t held_ = 0;
  int64_t values_left_ = 1;  // Of the reply that is coming.
  std::deque<int64_t> due_ns_;
};

void Run(std::span<const std::string> words) {
  if (words.size() < 8) throw std::runtime_error("too few arguments");
  const size_t depth = std::stoul(words[5]);
  const int64_t rate = std::stol(words[6]);
  Command login(std::vector<std::string>{"AUTH", words[1]}, 1);
  Command command(words.subspan(7), std::stoul(words[2]));
  std::vector<Connection> connections;
  std::vector<pollfd> watched;
  std::vector<int64_t> latencies_ns;
  for (int left = std::stoi(words[4]); left > 0; --left) {
    Connection& connection = connections.emplace_back(std::stoi(words[0]));
    connection.Send(login, 1, 0);
    while (connection.under_way() > 0) connection.Receive(latencies_ns);
    watched.push_back({connection.descriptor(), POLLIN, 0});
  }
  latencies_ns.clear();
  prctl(PR_SET_TIMERSLACK, 1);

  constexpr int64_t kSecondNs = 1'000'000'000;
  const int64_t start_ns = NowNs();
  const int64_t end_ns = start_ns + static_cast<int64_t>(std::stod(words[3]) * kSecondNs);
  int64_t due_ns = start_ns;
  for (size_t sent = 0; NowNs() < end_ns || latencies_ns.size() < sent;) {
    for (const int64_t now_ns = std::min(NowNs(), end_ns); rate > 0 && due_ns < now_ns;) {
      connections[sent++ % connections.size()].Send(command, 1, due_ns);
      due_ns += kSecondNs / rate;
    }
    for (Connection& connection : connections) {
      if (rate > 0 || connection.under_way() > 0 || NowNs() >= end_ns) continue;
      connection.Send(command, depth, NowNs());
      sent += depth;
    }
    const int64_t wait_ns = rate > 0 && due_ns < end_ns ? due_ns - NowNs() : kSecondNs / 100;
    const timespec wait{0, std::clamp<int64_t>(wait_ns, 0, kSecondNs - 1)};
    if (ppoll(watched.data(), watched.size(), &wait, nullptr) <= 0) continue;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents != 0) connections[i].Receive(latencies_ns);
    }
  }
  const double seconds = static_cast<double>(NowNs() - start_ns) / kSecondNs;
  std::ranges::sort(latencies_ns);
  const auto at = [&](size_t thousandths) {
    return static_cast<double>(latencies_ns.at(latencies_ns.size() * thousandths / 1000)) / 1e3;
  };
  std::printf(R"({"count":%zu,"seconds":%f,"p50_us":%f,"p99_us":%f,"p999_us":%f})"
              "\n",
              latencies_ns.size(), seconds, at(500), at(990), at(999));
}

}  // namespace

int main(int count, char** arguments) {
  try {
    Run(std::vector<std::string>(arguments + 1, arguments + count));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "resp-load: %s\n", error.what());
    return 1;
  }
}
