#include "src/text/words.hpp"

#include <algorithm>

#include "src/text/document.hpp"

namespace kreg::core {
namespace {

using Kind = Key::Kind;

[[noreturn]] void misread(std::string_view spelling, std::string_view item, const std::string& expected) {
  fail(KREG_INVALID, spelling, ": expected ", expected, ", not \"", item, "\"");
}

int64_t parse_integer(const Key& key, std::string_view spelling, const std::string& item) {
  // A derived key's default is no value that could be given: KREG_AUTO, or 0 in a field that a later release added.
  const bool derivable = key.kind != Kind::int32 && key.get<int64_t>(default_problem) < key.min;
  if (derivable && item == "auto") return key.get<int64_t>(default_problem);
  const std::optional<int64_t> number = parse_number<int64_t>(item);
  if (!number || *number < key.min || *number > key.max) {
    misread(spelling, item,
            key.max == INT64_MAX ? concat("a 64-bit whole number of at least ", key.min)
                                 : concat("a whole number from ", key.min, " to ", key.max));
  }
  return *number;
}

Value parse_item(const Key& key, std::string_view spelling, const std::string& item) {
  switch (key.kind) {
    case Kind::choice: {
      const std::optional<int32_t> value = find_value(key, item);
      if (!value || !contains(key.values, *value)) misread(spelling, item, "one of " + list_values(key, key.values));
      return int64_t{*value};
    }
    case Kind::flag:
      if (item == "true" || item == "1") return int64_t{1};
      if (item == "false" || item == "0") return int64_t{0};
      misread(spelling, item, "true or false");
    case Kind::real: {
      const std::optional<double> number = parse_number<double>(item);
      if (!number) misread(spelling, item, "a number");
      return *number;
    }
    case Kind::text:
      if (!is_pin_name(item)) fail(KREG_INVALID, spelling, ": ", pin_name_rule, ", not \"", item, "\"");
      return item;
    default: return parse_integer(key, spelling, item);
  }
}

// The length of `size` carries the number of axes; any other list shrinks to one value if it can.
std::string format_spatial(const kreg_problem& problem, const Key& key) {
  std::vector<int64_t> values(problem.axes);
  for (int axis = 0; axis < problem.axes; ++axis) values[axis] = key.get<int64_t>(problem, axis);
  const bool shrinks = key.name != "size" && std::count(values.begin(), values.end(), values[0]) == problem.axes;
  return shrinks ? concat(values[0]) : join(values, ",");
}

std::string format_value(const kreg_problem& problem, const Key& key) {
  switch (key.kind) {
    case Kind::choice: return concat(value_name(key, key.get<int32_t>(problem), problem.axes));
    case Kind::flag: return key.get<int32_t>(problem) != 0 ? "true" : "false";
    case Kind::int32: return concat(key.get<int32_t>(problem));
    case Kind::int64: return concat(key.get<int64_t>(problem));
    case Kind::real: return concat(key.get<double>(problem));
    case Kind::spatial: return format_spatial(problem, key);
    case Kind::text: return key.get<const char*>(problem);
  }
  return {};
}

std::string format_toml_key(const kreg_problem& problem, const Key& key) {
  std::string value = format_value(problem, key);
  if (key.kind == Kind::choice || key.kind == Kind::text) {
    value = toml_string(value);
  } else if (value.find(',') != std::string::npos) {
    value = concat("[", join(split(value, ','), ", "), "]");
  }
  return concat(key.name_in(problem.op), " = ", value);
}

std::vector<std::string> format_shown_keys(const Resolved& resolved, decltype(format_word) format) {
  std::vector<std::string> texts;
  for (const Key& key : all_keys()) {
    const bool shown = resolved.used[key.index()] || key.name == "op" || key.name == "type";
    if (shown && key.role != Key::Role::hidden) texts.push_back(format(resolved.problem, key));
  }
  return texts;
}

}  // namespace

const Key& key_named(std::string_view name) {
  const Key* found = find_key(name);
  if (found != nullptr && found->role != Key::Role::hidden) return *found;
  std::vector<std::string_view> known{"name", "count"};
  for (const Key& key : all_keys()) {
    if (key.role != Key::Role::hidden) known.push_back(key.name);
    if (!key.conv_name.empty()) known.push_back(key.conv_name);
  }
  fail(KREG_INVALID, name, ": unknown key", suggestion(name, known));
}

Value parse_value(const Key& key, std::string_view spelling, std::span<const std::string_view> items) {
  if (key.kind != Kind::spatial) return parse_item(key, spelling, lower_case(items.front()));
  if (items.empty() || items.size() > KREG_MAX_AXES) {
    fail(KREG_INVALID, spelling, ": expected 1 to ", KREG_MAX_AXES, " values, one for each axis, not ", items.size());
  }
  std::vector<int64_t> values;
  for (const std::string_view item : items) values.push_back(parse_integer(key, spelling, lower_case(item)));
  return values;
}

void assign(kreg_problem& problem, const Key& key, const Value& value) {
  switch (key.kind) {
    case Kind::int64: key.set(problem, std::get<int64_t>(value)); break;
    case Kind::real: key.set(problem, std::get<double>(value)); break;
    case Kind::text: key.set(problem, std::get<std::string>(value).c_str()); break;
    case Kind::spatial: {
      const auto& values = std::get<std::vector<int64_t>>(value);
      const bool for_all = values.size() == 1;
      for (int axis = 0; axis < (for_all ? KREG_MAX_AXES : std::ssize(values)); ++axis) {
        key.set(problem, values[for_all ? 0 : axis], axis);
      }
      break;
    }
    default: key.set(problem, static_cast<int32_t>(std::get<int64_t>(value)));
  }
}

std::string format_word(const kreg_problem& problem, const Key& key) {
  return concat(key.name_in(problem.op), "=", format_value(problem, key));
}

std::string format_problem(const Resolved& resolved) { return join(format_shown_keys(resolved, format_word), " "); }

std::string format_toml_keys(const Resolved& resolved) {
  return join(format_shown_keys(resolved, format_toml_key), ", ");
}

}  // namespace kreg::core
