// Making a zstd context takes as long as decompressing some kilobytes, so each thread keeps one.
#pragma once

#include <zstd.h>

#include <memory>

namespace tarn {

/// For the calling thread only. A streaming caller resets it first.
inline ZSTD_DCtx* DecompressionContext() {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> kContext(
      ZSTD_createDCtx(), ZSTD_freeDCtx);
  return kContext.get();
}

}  // namespace tarn
