#include "logical/metadata_cache.h"

namespace tarn::logical {
namespace {

size_t BytesOf(const Descriptor& table) {
  constexpr size_t kBookkeepingBytes = 160;
  size_t bytes = kBookkeepingBytes + sizeof(table) + table.name.size() +
                 table.fields.capacity() * sizeof(Field) + table.places.capacity() * sizeof(Place);
  for (const Field& field : table.fields) bytes += field.name.size();
  return bytes;
}

}  // namespace

std::shared_ptr<MetadataCache> MetadataCache::Shared() {
  static const auto* const kCache = new auto(std::make_shared<MetadataCache>(int64_t{256} << 20));
  return *kCache;
}

std::vector<DescriptorPtr> MetadataCache::Find(Owner owner,
                                               std::span<const std::string_view> names) {
  std::vector<DescriptorPtr> tables(names.size());
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < names.size(); ++i) {
    if (const DescriptorPtr* found = items_.Find(Key{owner, names[i]})) tables[i] = *found;
  }
  return tables;
}

void MetadataCache::Put(Owner owner, const DescriptorPtr& table) {
  const MutexLock lock(mutex_);
  items_.Put({owner, table->name}, table, static_cast<int64_t>(BytesOf(*table)));
  items_.Trim(bound_bytes_);
}

void MetadataCache::Erase(Owner owner, std::string_view name) {
  const MutexLock lock(mutex_);
  items_.Erase(Key{owner, name});
}

void MetadataCache::Clear(Owner owner) {
  const MutexLock lock(mutex_);
  items_.Trim(0, [&](const Key& key, const DescriptorPtr&) { return key.first == owner; });
}

int64_t MetadataCache::bytes() const {
  const MutexLock lock(mutex_);
  return items_.bytes();
}

}  // namespace tarn::logical
