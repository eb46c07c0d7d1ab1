#include "services/claims.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <tuple>
#include <utility>

#include "storage/path.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr RecordFormat kClaimFormat{"tarn pending plan", 1};

std::string DirectoryOf(const TableStore& store) { return store.root() + "/tarn/plans"; }

// Equal only where process ids mean the same; empty if that cannot be told.
const std::string& ThisMachine() {
  static const std::string machine = [] {
    std::string boot;
    struct stat processes{};
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    if (boot.empty() || ::stat("/proc/self/ns/pid", &processes) != 0) return std::string();
    return Format("{}/{}", boot, processes.st_ino);
  }();
  return machine;
}

struct StoredClaim {
  PendingPlan plan;
  std::string_view machine;
  int64_t process = 0;
  std::string_view files;

  bool InForce(int64_t now_ms) const {
    if (now_ms >= plan.lease_ends_ms) return false;
    if (machine.empty() || machine != ThisMachine() || process <= 0) return true;
    return ::kill(static_cast<pid_t>(process), 0) == 0 || errno != ESRCH;  // Sends no signal.
  }
};

Result<StoredClaim> ParseClaim(std::string_view id, std::string_view record) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kClaimFormat.Unwrap(record));
  Unpacker in(body);
  ARROW_ASSIGN_OR_RAISE(const Service service, ParseService(in.Bytes()));
  StoredClaim claim{{std::string(id), service, in.Int(), in.Int(), in.Int(), in.Int(), in.Int()},
                    in.Bytes(),
                    in.Int(),
                    in.Bytes()};
  if (!in.ok()) return Corrupt("cut short");
  return claim;
}

}  // namespace

Result<Claims> Claims::Load(const TableStore& store, bool prune) {
  ARROW_ASSIGN_OR_RAISE(const auto files, store.storage().List(DirectoryOf(store)));
  Claims claims;
  for (const FileInfo& file : files) {
    const std::string_view id = BaseName(file.path);
    if (file.is_directory || id.starts_with('.')) continue;
    const Result<std::string> record = store.storage().Read(file.path);
    if (Is(record.status(), ErrorKind::kNotFound)) continue;
    ARROW_RETURN_NOT_OK(record);
    const Result<StoredClaim> claim = ParseClaim(id, *record);
    if (claim.ok() && claim->InForce(store.runtime().clock->NowMs())) {
      claims.plans_.push_back(claim->plan);
      for (Unpacker in(claim->files); in.more();) claims.files_.insert(in.Int());
    } else if (prune && !Is(claim.status(), ErrorKind::kUnsupported)) {
      ARROW_RETURN_NOT_OK(store.storage().Delete(file.path));
    }
  }
  std::ranges::sort(claims.plans_, {},
                    [](const PendingPlan& plan) { return std::tie(plan.created_ms, plan.id); });
  return claims;
}

bool Claims::Holds(const Work& work) const {
  if (files_.empty()) return false;
  return std::ranges::any_of(work.buckets, [&](const Bucket& bucket) {
    return std::ranges::any_of(
        bucket.files, [&](const FilePtr& file) { return files_.contains(Checksum(file->name)); });
  });
}

Claim::Claim(TableView view, Service service, std::string id, std::span<const Work> work,
             bool tied_to_process)
    : view_(std::move(view)),
      plan_{.id = std::move(id),
            .service = service,
            .created_ms = view_.runtime().clock->NowMs(),
            .tasks = std::ssize(work)},
      machine_(tied_to_process ? ThisMachine() : "") {
  for (const Work& task : work) {
    plan_.files += task.files;
    plan_.bytes += task.bytes;
    for (const Bucket& bucket : task.buckets) {
      for (const FilePtr& file : bucket.files) {
        PackInt(static_cast<int64_t>(Checksum(file->name)), files_);
      }
    }
  }
}

Status Claim::Renew() {
  const auto lease = view_.options().Duration("tarn.maintenance.lease");
  const int64_t now_ms = view_.runtime().clock->NowMs();
  if (TimeAfter(now_ms, lease / 2) < plan_.lease_ends_ms) return Status::OK();
  plan_.lease_ends_ms = TimeAfter(now_ms, lease);

  std::string body;
  PackBytes(NameOf(plan_.service), body);
  for (const int64_t number :
       {plan_.created_ms, plan_.lease_ends_ms, plan_.tasks, plan_.files, plan_.bytes}) {
    PackInt(number, body);
  }
  PackBytes(machine_, body);
  PackInt(::getpid(), body);
  PackBytes(files_, body);
  return view_.store->storage().Put(Format("{}/{}", DirectoryOf(*view_.store), plan_.id),
                                    kClaimFormat.Wrap(body), Storage::Durability::kHint);
}

Status ReleaseClaim(const TableStore& store, std::string_view id) {
  if (id.empty() || id.find_first_not_of("0123456789abcdef-") != std::string_view::npos) {
    return Invalid("{} is not the id of a plan", Quote(id));
  }
  return store.storage().Delete(Format("{}/{}", DirectoryOf(store), id));
}

}  // namespace tarn
