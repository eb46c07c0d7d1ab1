#include "server/activity.h"

#include <algorithm>

namespace tarn::server {

Traffic::ConnectionSlot Traffic::Admit(int64_t most) {
  ConnectionSlot slot(this);
  if (++connections <= most) return slot;
  ++refused;
  return nullptr;
}

SteadyTime::duration Traffic::Record(SteadyTime started, int64_t count, int64_t failed) {
  const int64_t ns = std::chrono::nanoseconds(SteadyNow() - started).count();
  by_duration[std::ranges::lower_bound(kBoundsUs, (ns + 999) / 1000) - kBoundsUs.begin()] += count;
  duration_ns += ns * count;
  if (failed > 0) errors += failed;
  return std::chrono::nanoseconds(ns);
}

int64_t Traffic::requests() const {
  int64_t total = 0;
  for (const auto& count : by_duration) total += count;
  return total;
}

void Activity::SampleRates() {
  const MutexLock lock(mutex_);
  const SteadyTime now = SteadyNow();
  const double seconds = std::chrono::duration<double>(now - sampled_at_).count();
  sampled_at_ = now;
  for (const Protocol protocol : kProtocols) {
    const int64_t requests = traffic[protocol].requests();
    std::deque<double>& rates = rates_[protocol];
    rates.push_back(static_cast<double>(requests - sampled_requests_[protocol]) / seconds);
    if (rates.size() > kRateSeconds) rates.pop_front();
    sampled_requests_[protocol] = requests;
  }
}

std::vector<double> Activity::Rates(Protocol protocol) const {
  const MutexLock lock(mutex_);
  return {rates_[protocol].begin(), rates_[protocol].end()};
}

void Activity::Add(MaintenanceEvent event) {
  const MutexLock lock(mutex_);
  events_.push_front(std::move(event));
  if (events_.size() > kEvents) events_.pop_back();
}

std::deque<MaintenanceEvent> Activity::Events() const {
  const MutexLock lock(mutex_);
  return events_;
}

}  // namespace tarn::server
