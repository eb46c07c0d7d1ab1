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
  static const auto* const kCache = new auto(std::make_shared<MetadataCache>(size_t{256} << 20));
  return *kCache;
}

std::vector<DescriptorPtr> MetadataCache::Find(Owner owner,
                                               std::span<const std::string_view> names) {
  std::vector<DescriptorPtr> tables(names.size());
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = index_.find({owner, names[i]});
    if (found == index_.end()) continue;
    items_.splice(items_.begin(), items_, found->second);
    tables[i] = found->second->table;
  }
  return tables;
}

void MetadataCache::Put(Owner owner, DescriptorPtr table) {
  const MutexLock lock(mutex_);
  const std::string_view name = table->name;
  if (const auto old = index_.find({owner, name}); old != index_.end()) Remove(old->second);
  bytes_ += BytesOf(*table);
  items_.push_front({owner, std::move(table)});
  index_[{owner, name}] = items_.begin();
  while (bytes_ > bound_bytes_) Remove(std::prev(items_.end()));
}

void MetadataCache::Erase(Owner owner, std::string_view name) {
  const MutexLock lock(mutex_);
  if (const auto found = index_.find({owner, name}); found != index_.end()) Remove(found->second);
}

void MetadataCache::Clear(Owner owner) {
  const MutexLock lock(mutex_);
  for (auto next = items_.begin(); next != items_.end();) {
    if (const auto item = next++; item->owner == owner) Remove(item);
  }
}

size_t MetadataCache::bytes() const {
  const MutexLock lock(mutex_);
  return bytes_;
}

void MetadataCache::Remove(Items::iterator item) {
  bytes_ -= BytesOf(*item->table);
  index_.erase({item->owner, item->table->name});
  items_.erase(item);
}

}  // namespace tarn::logical
