#include "bridge.h"

#include <arrow/c/bridge.h>
#include <arrow/c/helpers.h>

namespace tarn::python {
namespace {

// A capsule that releases its structure unless a consumer has moved it out.
template <typename Struct>
nb::capsule CapsuleOf(const char* name, absl::FunctionRef<Status(Struct*)> fill) {
  auto* held = new Struct{};
  nb::capsule capsule(held, name, [](void* pointer) noexcept {
    const std::unique_ptr<Struct> owned(static_cast<Struct*>(pointer));
    if (owned->release != nullptr) owned->release(owned.get());
  });
  Checked(fill(held));
  return capsule;
}

template <typename Struct>
Struct* Inside(nb::handle capsule, const char* name) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (pointer == nullptr) throw nb::python_error();
  return static_cast<Struct*>(pointer);
}

nb::capsule SchemaCapsule(const arrow::Schema& schema) {
  return CapsuleOf<ArrowSchema>("arrow_schema",
                                [&](ArrowSchema* out) { return arrow::ExportSchema(schema, out); });
}

// Looked up once and kept for the life of the process, as modules are.
nb::handle Imported(const char* module, const char* name) {
  return nb::object(nb::module_::import_(module).attr(name)).release();
}

// What pyarrow's constructors take.
struct Exported {
  SchemaPtr schema;
  BatchPtr batch;
};

}  // namespace

void Raise(const Status& status) {
  const nb::object type =
      nb::module_::import_("tarn.errors").attr("BY_KIND")[nb::cast(NameOf(KindOf(status)))];
  const std::string& message = status.message();
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  PyErr_SetObject(type.ptr(), text.ptr());
  throw nb::python_error();
}

SchemaPtr SchemaFrom(nb::handle object) {
  const nb::object capsule = object.attr("__arrow_c_schema__")();
  return Checked(arrow::ImportSchema(Inside<ArrowSchema>(capsule, "arrow_schema")));
}

ArrayPtr ArrayFrom(nb::handle object) {
  const nb::object pair = object.attr("__arrow_c_array__")();
  return Checked(arrow::ImportArray(Inside<ArrowArray>(pair[1], "arrow_array"),
                                    Inside<ArrowSchema>(pair[0], "arrow_schema")));
}

BatchPtr BatchFrom(nb::handle object) {
  const nb::object pair = object.attr("__arrow_c_array__")();
  return Checked(arrow::ImportRecordBatch(Inside<ArrowArray>(pair[1], "arrow_array"),
                                          Inside<ArrowSchema>(pair[0], "arrow_schema")));
}

std::shared_ptr<arrow::RecordBatchReader> ReaderFrom(nb::handle object) {
  const nb::object capsule = object.attr("__arrow_c_stream__")();
  return Checked(
      arrow::ImportRecordBatchReader(Inside<ArrowArrayStream>(capsule, "arrow_array_stream")));
}

nb::object ToPython(const SchemaPtr& schema) {
  return nb::module_::import_("pyarrow").attr("schema")(Exported{schema});
}

nb::object ToPython(const BatchPtr& batch) {
  static nb::handle record_batch;  // Guarded by the GIL; a static's own guard could deadlock.
  if (!batch) return nb::none();
  if (!record_batch) record_batch = Imported("pyarrow", "record_batch");
  return record_batch(Exported{batch->schema(), batch});
}

std::vector<std::string> StringsOf(const std::vector<nb::bytes>& all) {
  std::vector<std::string> strings;
  for (const nb::bytes& bytes : all) strings.emplace_back(bytes.c_str(), bytes.size());
  return strings;
}

nb::dict Describe(const CommitSummary& summary) {
  return DictOf("snapshot", summary.snapshot, "committed", summary.committed, "rows_in",
                summary.rows_in, "repeated_keys", summary.repeated_keys, "rows_written",
                summary.rows_written, "files", summary.files, "bytes", summary.bytes, "inserted",
                summary.inserted, "updated", summary.updated, "deleted", summary.deleted,
                "unchanged", summary.unchanged);
}

void BindArrow(nb::module_& module) {
  const auto requested = nb::arg("requested_schema") = nb::none();  // The consumer may cast.
  nb::class_<Exported>(module, "Exported")
      .def("__arrow_c_schema__", [](const Exported& self) { return SchemaCapsule(*self.schema); })
      .def(
          "__arrow_c_array__",
          [](const Exported& self, nb::handle) {
            const auto fill = [&](ArrowArray* out) {
              return arrow::ExportRecordBatch(*self.batch, out);
            };
            return nb::make_tuple(SchemaCapsule(*self.schema),
                                  CapsuleOf<ArrowArray>("arrow_array", fill));
          },
          requested);

  nb::class_<ReaderHandle>(module, "Reader")
      .def("schema", [](const ReaderHandle& self) { return ToPython(self->schema()); })
      .def(
          "next",
          [](const ReaderHandle& self) { return ToPython(Released([&] { return self->Next(); })); })
      .def("export", [](const ReaderHandle& self) {
        return CapsuleOf<ArrowArrayStream>("arrow_array_stream", [&](ArrowArrayStream* out) {
          return arrow::ExportRecordBatchReader(self.shared(), out);
        });
      });
}

}  // namespace tarn::python
