// Manifests, manifest lists and index manifests, as whole files in memory. Decoding takes Avro or
// ORC, whichever the bytes are, and fails with kCorrupt. A file cut exactly at
// the end of a block looks whole, so callers check its size. Thread-safe.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "util/status.h"

namespace tarn {

/// The table's `manifest.format`. Java reads every such file as that says, whatever it holds.
enum class ManifestFormat : uint8_t { kAvro, kOrc };

Result<std::vector<ManifestEntry>> DecodeManifest(std::string_view bytes);
Result<std::string> EncodeManifest(std::span<const ManifestEntry> entries,
                                   ManifestFormat format = ManifestFormat::kAvro);

/// DecodeManifest() with one block in memory at a time. Stops at the first error, `visit`'s too;
/// a damaged file may have given some entries by then.
Status VisitManifest(std::string_view bytes, absl::FunctionRef<Status(ManifestEntry)> visit);

/// The same for only the entries whose partition is `wanted`. The others are stepped over, which
/// takes a fraction of the time. `wanted` is asked once for each entry.
using WantsPartition = absl::FunctionRef<Result<bool>(std::string_view partition)>;
Status SiftManifest(std::string_view bytes, WantsPartition wanted,
                    absl::FunctionRef<Status(ManifestEntry)> visit);

/// Entries end to end, as in a block of EncodeManifest() before compression: no schema, no
/// checksum. Whoever stores them needs a version, which changes when ManifestEntry gains a field.
void AppendBareEntry(const ManifestEntry& entry, std::string& out);
Status DecodeBareEntries(std::string_view bytes, std::vector<ManifestEntry>& out);

Result<std::vector<ManifestMeta>> DecodeManifestList(std::string_view bytes);
Result<std::string> EncodeManifestList(std::span<const ManifestMeta> manifests,
                                       ManifestFormat format = ManifestFormat::kAvro);

Result<std::vector<IndexFilePtr>> DecodeIndexManifest(std::string_view bytes);
Result<std::string> EncodeIndexManifest(std::span<const IndexFilePtr> files,
                                        ManifestFormat format = ManifestFormat::kAvro);

}  // namespace tarn
