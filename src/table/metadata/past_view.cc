#include "table/metadata/past_view.h"

namespace tarn {

Result<TableView> ViewForPast(TableView view, const SnapshotPtr& snapshot) {
  const Layout& now = *view.layout;
  if (!snapshot || snapshot->schema_id >= now.schema.id || !now.keyed() || !now.deletion_vectors) {
    return view;
  }
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr then, view.store->LayoutOf(snapshot->schema_id));
  if (then->deletion_vectors && then->hides_level0 == now.hides_level0) return view;
  TableSchema schema = now.schema;
  for (const char* name : {"deletion-vectors.enabled", "deletion-vectors.merge-on-read"}) {
    schema.options[name] = then->options.Text(name);
  }
  ARROW_ASSIGN_OR_RAISE(view.layout, Layout::Make(now.root, std::move(schema), now.branch));
  return view;
}

}  // namespace tarn
