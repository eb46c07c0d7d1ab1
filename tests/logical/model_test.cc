// Random creates, alters, writes, drops and reopens against plain maps, alone and on many threads.
#include <random>
#include <thread>

#include "logical/fixture.h"
#include "tarn/lookup.h"

namespace tarn::logical {
namespace {

// Some logical tables that nobody else changes, and what they must hold.
class Owner {
 public:
  Owner(const Lake& lake, std::shared_ptr<LogicalTables> tables, std::string prefix, uint64_t seed)
      : lake_(lake), tables_(std::move(tables)), prefix_(std::move(prefix)), random_(seed) {}

  void Step() {
    const std::string name = Format("{}{}", prefix_, Below(4));
    const int choice = Below(20);
    if (choice == 0) tables_ = lake_.Open();
    if (choice == 1) Maintain(*tables_);
    if (choice == 2) EXPECT_EQ(Must(tables_->Drop(name)), models_.erase(name) > 0);
    if (choice >= 3 && choice < 7 && models_.contains(name)) Alter(name);
    if (choice >= 7) Write(name);
    for (const auto& [known, model] : models_) Compare(known, model);
  }

 private:
  struct Model {
    std::vector<std::string> fields;
    std::map<int, std::map<std::string, int>> rows;
  };

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  // A field's first letter gives its type.
  static std::shared_ptr<arrow::Field> FieldNamed(const std::string& name) {
    return arrow::field(name, name[0] == 's' ? arrow::utf8() : arrow::int32());
  }

  void Alter(const std::string& name) {
    Model& model = models_[name];
    if (model.fields.size() < 2) return;
    const auto field = model.fields.begin() + Below(static_cast<int>(model.fields.size()));
    const std::string renamed =
        Below(2) == 0 ? Format("{}{}", field->front(), ++renames_ + 10) : "";
    SchemaChange change;
    if (renamed.empty()) change.drop = {*field};
    if (!renamed.empty()) change.rename = {{*field, renamed}};
    Must(Must(tables_->OpenLogical(name))->Alter(change));
    for (auto& [id, row] : model.rows) {
      const auto value = row.extract(*field);
      if (value && !renamed.empty()) row[renamed] = value.mapped();
    }
    *field = renamed;
    std::erase(model.fields, "");
  }

  void Write(const std::string& name) {
    Model& model = models_[name];
    const std::string field = Format("{}{}", Below(2) == 0 ? 's' : 'i', Below(3));
    if (std::ranges::count(model.fields, field) == 0) model.fields.push_back(field);
    const int id = Below(kIds);
    const int value = Below(1000);
    const bool deletes = Below(4) == 0;
    const SchemaPtr schema =
        arrow::schema({arrow::field("id", arrow::int32(), false), FieldNamed(field)});
    const char* quote = field[0] == 's' ? "\"" : "";
    Must(WriteTo(*tables_, {{name,
                             BatchOf(schema, Format("[[{0}, {1}{2}{1}]]", id, quote, value)),
                             {"id"},
                             {deletes ? RowKind::kDelete : RowKind::kInsert}}}));
    model.rows[id] = {{field, value}};
    if (deletes) model.rows.erase(id);
  }

  void Compare(const std::string& name, const Model& model) {
    std::vector<std::string> expected;
    for (const auto& [id, row] : model.rows) {
      std::string& line = expected.emplace_back(std::to_string(id));
      for (const auto& field : model.fields)
        line += row.contains(field) ? Format("|{}", row.at(field)) : "|null";
    }
    ASSERT_EQ(RowsIn(*tables_, name), expected) << name;
    if (Below(4) > 0) return;
    const auto lookup = Must(Must(tables_->OpenLogical(name))->NewLookup({}));
    std::vector<std::string> found =
        Lines(Must(lookup->Find({ArrayOf(arrow::int32(), "[0, 1, 2, 3, 4, 5]")})).rows);
    std::erase_if(found, [](const std::string& line) { return line.starts_with("null"); });
    ASSERT_EQ(found, expected) << name;
  }

  static constexpr int kIds = 5;

  const Lake& lake_;
  std::shared_ptr<LogicalTables> tables_;
  const std::string prefix_;
  std::mt19937_64 random_;
  std::map<std::string, Model> models_;
  int renames_ = 0;
};

TEST(LogicalModelTest, AgreesWithPlainMaps) {
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    const Lake lake;
    Owner owner(lake, lake.Open(), "t", seed);
    for (int step = 0; step < 80 && !HasFailure(); ++step) owner.Step();
  }
}

TEST(LogicalConcurrencyTest, ThreadsThatShareAPhysicalTableAgreeWithTheirMaps) {
  const Lake lake;
  const auto shared = lake.Open();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      Owner owner(lake, shared, Format("thread {} table ", i), i);
      for (int step = 0; step < 25; ++step) EXPECT_NO_THROW(owner.Step());
    });
  }
}

}  // namespace
}  // namespace tarn::logical
