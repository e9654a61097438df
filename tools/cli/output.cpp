#include "cli/output.hpp"

#include <unistd.h>

#include <cmath>
#include <cstdarg>
#include <cstdio>

namespace kreg::cli {
namespace {

void write_line(std::FILE* file, const std::string& line) {
  clear_progress();
  std::fputs((line + '\n').c_str(), file);
  std::fflush(file);
}

bool on_terminal() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

}  // namespace

std::string in_quotes(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += format("\\u%04x", c);
    } else {
      out += c;
    }
  }
  return out + '"';
}

Json& Json::raw(std::string_view key, const std::string& value) {
  members_ += (members_.empty() ? "" : ", ") + in_quotes(key) + ": " + value;
  return *this;
}

Json& Json::text(std::string_view key, std::string_view value) { return raw(key, in_quotes(value)); }

Json& Json::optional_text(std::string_view key, std::string_view value) {
  return raw(key, value.empty() ? "null" : in_quotes(value));
}

Json& Json::number(std::string_view key, double value) {
  return raw(key, std::isfinite(value) ? format("%.6g", value) : "null");
}

Json& Json::objects(std::string_view key, const std::vector<Json>& values) {
  std::string list;
  for (const Json& value : values) list += (list.empty() ? "" : ", ") + value.str();
  return raw(key, "[" + list + "]");
}

std::string format(const char* pattern, ...) {
  std::va_list arguments;
  va_start(arguments, pattern);
  std::string text(std::vsnprintf(nullptr, 0, pattern, arguments), '\0');
  va_end(arguments);
  va_start(arguments, pattern);
  std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
  va_end(arguments);
  return text;
}

std::string figure(double value, int decimals) { return std::isnan(value) ? "-" : format("%.*f", decimals, value); }

std::string rough(double value) { return std::isnan(value) ? "-" : format("%.4g", value); }

std::string indent(const std::string& lines, const std::string& margin) {
  std::string text = margin;
  for (const char c : lines) text += c == '\n' ? c + margin : std::string(1, c);
  return text;
}

std::string plural(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

void print(const std::string& line) { write_line(stdout, line); }
void print(const Json& object) { print(object.str()); }
void warn(const std::string& message) { write_line(stderr, "kreg: " + message); }

void show_progress(size_t done, size_t total, const std::string& what) {
  if (on_terminal()) std::fprintf(stderr, "\r\033[K[%zu/%zu] %.64s", done + 1, total, what.c_str());
}

void clear_progress() {
  if (on_terminal()) std::fputs("\r\033[K", stderr);
}

}  // namespace kreg::cli
