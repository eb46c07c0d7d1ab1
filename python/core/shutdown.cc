#include "shutdown.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "tarn/table.h"
#include "util/per_process.h"

namespace tarn::python {

// Sequentially consistent: a thread counts itself and then reads `last_thread`, and
// BeginShutdown() does the reverse, so at least one of them sees the other.
struct ShutdownState {
  bool ShutsOutThisThread() const {
    const std::thread::id last = last_thread;
    return last != std::thread::id() && last != std::this_thread::get_id();
  }

  std::atomic<std::thread::id> last_thread;  // The one that shuts down, once it has begun.
  std::atomic<int> passes = 0;
  std::atomic<int> calls = 0;
  std::atomic<bool> caught_threads = false;
};

namespace {

ShutdownState& State() { return PerProcess<ShutdownState>(); }

[[noreturn]] void SleepUntilExit() {
  State().caught_threads = true;
  while (true) pause();
}

void ExitAtOnce(int status, void* /*argument*/) {
  std::fflush(nullptr);
  _exit(status);
}

// Runs when Python is gone, so Ctrl-C ends the wait.
void FinishShutdown() {
  FinishUpkeep();
  //  The handler that is registered last runs first, and only this kind is told the status.
  if (ShutdownCaughtThreads()) on_exit(ExitAtOnce, nullptr);
}

}  // namespace

InterpreterPass::InterpreterPass() : state_(State()) {
  ++state_.passes;
  granted_ = !state_.ShutsOutThisThread();  // NOLINT(*-prefer-member-initializer): count first.
  if (!granted_) --state_.passes;
}

InterpreterPass::~InterpreterPass() {
  if (granted_) --state_.passes;
}

CallingPython::CallingPython() {
  if (pass_.granted()) return;
  PyEval_SaveThread();
  SleepUntilExit();
}

InLibrary::InLibrary() : state_(State()) {
  ++state_.calls;
  if (state_.ShutsOutThisThread()) state_.caught_threads = true;
}

InLibrary::~InLibrary() { --state_.calls; }

WithoutGil::WithoutGil() : thread_(PyEval_SaveThread()) {
  if (State().ShutsOutThisThread()) SleepUntilExit();
}

WithoutGil::~WithoutGil() {
  const InterpreterPass pass;
  if (!pass.granted()) SleepUntilExit();
  PyEval_RestoreThread(thread_);
}

void BeginShutdown() {
  // A join's input is read under a pass, and may wait for ever.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  ShutdownState& state = State();
  state.last_thread = std::this_thread::get_id();
  if (state.calls > 0) state.caught_threads = true;
  Py_AtExit(FinishShutdown);

  const WithoutGil released;
  while (state.passes > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool ShutdownCaughtThreads() { return State().caught_threads; }

}  // namespace tarn::python
