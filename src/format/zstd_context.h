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

/// For the calling thread only, until its next call. Other parameters have their defaults.
inline ZSTD_CCtx* CompressionContext(int level) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> kContext(
      ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_reset(kContext.get(), ZSTD_reset_session_and_parameters);
  ZSTD_CCtx_setParameter(kContext.get(), ZSTD_c_compressionLevel, level);
  return kContext.get();
}

}  // namespace tarn
