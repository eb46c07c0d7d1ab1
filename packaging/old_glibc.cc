// What objects compiled against today's glibc need when they are linked against an older one.

// The standard library counts references without atomics while this is true. False is always safe.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const char __libc_single_threaded = 0;
