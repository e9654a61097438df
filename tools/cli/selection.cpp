#include "cli/selection.hpp"

#include <kreg/workload.h>

#include <algorithm>
#include <map>

#include "harness/words.hpp"

namespace kreg::cli {
namespace {

void label(std::vector<Item>& items) {
  std::map<std::string, size_t> rows_named;
  std::map<std::pair<std::string, std::string>, size_t> rows_with_word;
  for (const Item& item : items) {
    ++rows_named[item.name];
    for (const std::string& word : harness::split(item.words, ' ')) ++rows_with_word[{item.name, word}];
  }
  for (Item& item : items) {
    item.label = item.name;
    for (const std::string& word : harness::split(item.words, ' ')) {
      if (rows_with_word[{item.name, word}] < rows_named[item.name]) item.label += " " + word;
    }
  }
}

std::shared_ptr<kreg_workload> open_workload(const Options& options, Selection::Records accepted) {
  const std::vector<const char*> items = detail::c_strings(options.problems);
  const std::vector<const char*> filters = detail::c_strings(options.filters);
  const kreg_workload_options selected{.filters = filters.data(),
                                       .filter_count = filters.size(),
                                       .complete = accepted == Selection::Records::complete ? 1 : 0};
  kreg_workload* workload = nullptr;
  kreg::check(kreg_workload_select(items.data(), items.size(), &selected, &workload));
  return {workload, kreg_workload_close};
}

}  // namespace

Selection::Selection(const Options& options, Records accepted) : workload_(open_workload(options, accepted)) {
  while (const kreg_workload_entry* entry = kreg_workload_at(workload_.get(), items_.size())) {
    items_.push_back({entry->name, "", to_words(*entry->problem), entry->count, *entry->problem});
  }
  label(items_);
  items_ = shard_of(items_, options);
}

int Selection::label_width() const {
  size_t width = std::string_view("problem").size();
  for (const Item& item : items_) width = std::max(width, item.label.size());
  return static_cast<int>(std::min<size_t>(width, 56));
}

kreg_registry_options registry_options(const Options& options) {
  const auto if_given = [](const std::string& path) { return path.empty() ? nullptr : path.c_str(); };
  return {.config = if_given(options.config),
          .tuning = if_given(options.tuning),
          .record = "",
          .costs = if_given(options.costs)};
}

Registry open_registry(const Options& options) { return Registry::open(options.paths, registry_options(options)); }

Device find_device(const Options& options) {
  return Device::find(options.device.empty() ? nullptr : options.device.c_str());
}

std::string describe(const Device& device) {
  if (device.kind == KREG_DEVICE_CPU) return formatted("cpu: {}, {}", device.name, plural(device.processors, "thread"));
  const std::string where = device.ordinal < 0 ? formatted("sm_{}", device.arch) : formatted("cuda:{}", device.ordinal);
  return formatted("{}: {}, sm_{}, {} SMs, {} KB of shared memory a block, {:.0f} MB of L2", where, device.name,
                   device.arch, device.processors, device.shared_bytes_per_block / 1024,
                   static_cast<double>(device.l2_bytes) / (1 << 20));
}

const char* name_of(Status status) {
  if (status == Status::ok) return "ok";
  return status == Status::wrong ? "wrong" : "unsupported";
}

harness::KernelName name_in(const Verdict& verdict) {
  if (!verdict.candidate) return {verdict.plugin, "", 0, ""};
  return {verdict.plugin, verdict.candidate->kernel, verdict.candidate->variant, verdict.variant_words};
}

std::string describe(const harness::KernelName& name) {
  std::string text = name.kernel;
  if (name.variant != 0) text += " variant=" + std::to_string(name.variant);
  return name.variant_words.empty() ? text : text + " (" + name.variant_words + ")";
}

Json problem_json(const Item& item, const harness::KernelName& name, Status status) {
  Json json;
  json.text("name", item.name).text("problem", item.words);
  json.optional_text("plugin", name.plugin).optional_text("kernel", name.kernel).text("status", name_of(status));
  if (!name.kernel.empty()) json.integer("variant", name.variant).text("variant_words", name.variant_words);
  return json;
}

}  // namespace kreg::cli
