// Manifests, manifest lists and index manifests, as whole files in memory. Decoding takes Avro or
// ORC, whichever the bytes are, and fails with kCorrupt; encoding gives Avro.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "util/status.h"

namespace tarn {

Result<std::vector<ManifestEntry>> DecodeManifest(std::string_view bytes);
Result<std::string> EncodeManifest(std::span<const ManifestEntry> entries);

Result<std::vector<ManifestMeta>> DecodeManifestList(std::string_view bytes);
Result<std::string> EncodeManifestList(std::span<const ManifestMeta> manifests);

Result<std::vector<IndexFilePtr>> DecodeIndexManifest(std::string_view bytes);
Result<std::string> EncodeIndexManifest(std::span<const IndexFilePtr> files);

}  // namespace tarn
