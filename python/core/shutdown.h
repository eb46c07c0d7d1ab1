// Lets a program end while its daemon threads are in the library.
//
// Once CPython shuts down, it ends any other thread that asks for the GIL by unwinding its stack,
// which C++ frames do not survive. Then exit() destroys globals that a running call may be using.
//  1. Native code asks for the GIL, or calls Python, only while it holds an InterpreterPass.
//  2. BeginShutdown() waits for the passes that are out, and then no other thread gets one. A
//     thread that needs one to go on sleeps until the process ends.
//  3. If that catches any thread in the library, nothing is torn down: objects are abandoned, and
//     the process ends after Python's own shutdown, without running C's exit handlers.
#pragma once

#include <Python.h>

namespace tarn::python {

struct ShutdownState;

/// Leave to use the interpreter, for the life of this object. Any thread may ask.
class InterpreterPass {
 public:
  InterpreterPass();
  ~InterpreterPass();
  InterpreterPass(const InterpreterPass&) = delete;
  InterpreterPass& operator=(const InterpreterPass&) = delete;

  bool granted() const { return granted_; }

 private:
  ShutdownState& state_;
  bool granted_;
};

/// A scope that has the GIL and calls Python, which may give the GIL up and ask for it again.
class CallingPython {
 public:
  CallingPython();

 private:
  InterpreterPass pass_;
};

/// A scope in which the library works for a caller that does not have the GIL.
class InLibrary {
 public:
  InLibrary();
  ~InLibrary();
  InLibrary(const InLibrary&) = delete;
  InLibrary& operator=(const InLibrary&) = delete;

 private:
  ShutdownState& state_;
};

/// A scope that gives up the GIL to work in the library.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  InLibrary in_library_;
  PyThreadState* thread_;
};

/// Call it with the GIL, after the last of the program's exit handlers.
void BeginShutdown();

/// Whether rule 3 applies.
bool ShutdownCaughtThreads();

}  // namespace tarn::python
