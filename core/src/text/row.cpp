#include "src/text/row.hpp"

#include <boost/locale/encoding_utf.hpp>

namespace kreg::core {
namespace {

constexpr size_t max_value_bytes = 256;  // every row gets its own copy of the defaults

using Items = std::vector<std::string_view>;

// Each element of `sweep` holds the items of one value.
void set_key(Row& row, const std::string& name, const std::vector<Items>& sweep, const std::string& where) {
  for (const Items& items : sweep) {
    for (const std::string_view item : items) {
      if (item.size() > max_value_bytes)
        fail(KREG_INVALID, name, ": longer than the limit of ", max_value_bytes, " bytes");
    }
  }
  if (name == "name" || name == "count") {
    if (sweep.size() != 1) fail(KREG_INVALID, name, ": is a label, and takes one value");
    const std::string_view text = sweep[0][0];
    if (name == "name") {
      row.name = boost::locale::conv::utf_to_utf<char>(std::string(text));  // which drops what is not UTF-8
      if (row.name != text) fail(KREG_INVALID, "name: is not UTF-8");
    } else if (row.count = parse_number<int64_t>(text); row.count.value_or(0) < 1) {
      fail(KREG_INVALID, "count: expected a whole number of at least 1, not \"", text, "\"");
    }
    return;
  }
  const Key& key = key_named(name);
  if (sweep.empty()) fail(KREG_INVALID, name, ": the list is empty");
  Setting setting{.sweep = {}, .where = where};
  for (const Items& items : sweep) setting.sweep.push_back(parse_value(key, name, items));
  row.settings[&key] = std::move(setting);
}

bool is_spatial(std::string_view name) {
  const Key* key = find_key(name);
  return key != nullptr && key->kind == Key::Kind::spatial;
}

// A list is a sweep, except that a spatial key takes a list as one value, and a list of lists as a sweep.
std::vector<Items> sweep_of(const Document& document, const Node& node) {
  if (node.kind != Node::Kind::array) return {{document.text(node)}};
  const auto items_of = [&](const Node& list) {
    Items items;
    for (const Node& item : list.children) items.emplace_back(document.text(item));
    return items;
  };
  const bool spatial = is_spatial(node.key);
  if (spatial && (node.children.empty() || node.children[0].kind != Node::Kind::array)) return {items_of(node)};
  std::vector<Items> sweep;
  for (const Node& item : node.children) {
    sweep.push_back(spatial && item.kind == Node::Kind::array ? items_of(item) : Items{document.text(item)});
  }
  return sweep;
}

Row row_from_table(const Document& document, const Node& table) {
  if (table.kind != Node::Kind::table) document.refuse(table, "expected a table of keys");
  Row row;
  for (const Node& node : table.children) {
    if (row.settings.contains(find_key(node.key))) document.refuse(node, "given twice, under both of its names");
    const std::vector<Items> sweep = sweep_of(document, node);
    try {
      set_key(row, node.key, sweep, document.where(node));
    } catch (const Failure& failure) {
      fail(failure.status(), document.where(node), ": ", failure.what());
    }
  }
  return row;
}

}  // namespace

void Row::override_with(const Row& other) {
  for (const auto& [key, setting] : other.settings) settings[key] = setting;
  if (other.name) name = other.name;
  if (other.count) count = other.count;
}

Row row_from_words(std::string_view words) {
  Row row;
  for (const std::string_view word : split_words(words)) {
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos || equals == 0) fail(KREG_INVALID, "expected key=value, not \"", word, "\"");
    const std::string name = lower_case(word.substr(0, equals));
    const Items items = split(word.substr(equals + 1), ',');
    std::vector<Items> sweep;
    if (is_spatial(name)) {
      sweep.push_back(items);
    } else {
      for (const std::string_view item : items) sweep.push_back({item});
    }
    set_key(row, name, sweep, {});
  }
  return row;
}

std::vector<Row> rows_of(const Document& document) {
  const Node* defaults_table = document.root().find("defaults");
  const Row defaults = defaults_table != nullptr ? row_from_table(document, *defaults_table) : Row();

  const Node& problems = document.required("problem");
  if (problems.kind != Node::Kind::array || problems.children.empty()) {
    document.refuse(problems, "expected a list of one or more tables");
  }
  std::vector<Row> rows;
  size_t problem_count = 0;
  for (const Node& table : problems.children) {
    Row& row = rows.emplace_back(row_from_table(document, table));
    row.where = document.where(table);
    // A sweep that the row replaces counts toward no limit, so it must not be copied.
    for (const auto& [key, setting] : defaults.settings) row.settings.try_emplace(key, setting);
    if (!row.count) row.count = defaults.count;
    if (!row.name) row.name = defaults.name.value_or(concat("row", rows.size()));
    problem_count = add_problems(problem_count, row);
  }
  return rows;
}

std::string located(const std::string& where, std::string_view message) {
  return concat(where, where.empty() ? "" : ": ", message);
}

size_t add_problems(size_t count, const Row& row) {
  size_t product = 1;
  for (const auto& [key, setting] : row.settings) {
    product *= setting.sweep.size();
    if (product > max_problems) break;
  }
  if (count + product > max_problems) {
    fail(KREG_INVALID, located(row.where, "the sweeps make more than the limit of "), max_problems, " problems");
  }
  return count + product;
}

}  // namespace kreg::core
