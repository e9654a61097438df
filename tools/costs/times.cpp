#include "costs/times.hpp"

#include <cmath>
#include <map>

#include "src/support/locked_file.hpp"
#include "src/text/device_model.hpp"

namespace kreg::fitting {
namespace {

using core::concat;
using core::Document;
using core::Node;

constexpr int times_version = 1;

Document read_document(const std::string& path) { return {path, times_version, {"kernels", "samples", "measured_on"}}; }

Timing read_timing(const Document& document, const Node& node, std::span<const Node> kernels) {
  const std::span<const Node> parts = items_of(node);
  if (parts.size() != 3) document.refuse(node, "expected [kernel, variant, microseconds]");
  const auto kernel = static_cast<size_t>(document.integer(parts[0]));
  if (kernel >= kernels.size()) document.refuse(node, parts[0].text, " is no place in the list of kernels");
  const double us = core::parse_number<double>(document.text(parts[2])).value_or(0);
  if (!(us > 0 && std::isfinite(us))) document.refuse(node, "expected a time, not \"", parts[2].text, "\"");
  return {document.text(kernels[kernel]), document.integer(parts[1]), us};
}

}  // namespace

Sample::Sample(const std::string& words, const kreg_device& device)
    : workload(Workload::open({words})), words(to_words(problem())), device(device) {}

bool Sample::is_held_out() const {
  uint32_t hash = 2166136261;  // FNV-1a, since std::hash differs between libraries
  for (const char letter : words) hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619;
  return hash >> 30 == 0;
}

std::vector<Sample> read_times(const std::string& path) try {
  const Document document = read_document(path);
  const kreg_device device = read_model(document, document.required("measured_on"), {});
  std::vector<Sample> samples;
  for (const Node& row : document.items("samples")) {
    document.allow_only(row, {"problem", "times"});
    const Node& problem = document.required(row, "problem");
    try {
      samples.emplace_back(document.text(problem), device);
    } catch (const Error& error) {
      document.refuse(problem, error.what());
    }
    for (const Node& timing : items_of(document.required(row, "times"))) {
      samples.back().timings.push_back(read_timing(document, timing, document.items("kernels")));
    }
    if (samples.back().timings.empty()) document.refuse(row, "has no times");
  }
  return samples;
} catch (const core::Failure& failure) {
  throw Error(failure.status(), failure.what());
}

void write_times(const std::string& path, const kreg_device& device, const std::vector<Sample>& samples) try {
  std::map<std::string_view, size_t> places;
  std::string kernels, rows;
  for (const Sample& sample : samples) {
    std::vector<std::string> times;
    for (const Timing& timing : sample.timings) {
      const auto [place, is_new] = places.try_emplace(timing.kernel, places.size());
      if (is_new) kernels += concat("  ", core::toml_string(timing.kernel), ",\n");
      times.push_back(core::formatted("[{},{},{:.4g}]", place->second, timing.variant, timing.us));
    }
    rows += concat("  { problem = ", core::toml_string(sample.words), ", times = [", core::join(times, ","), "] },\n");
  }
  const std::string text =
      concat("# Written by kreg calibrate. Each time is [place in the list of kernels, variant, microseconds].\n",
             "version = ", times_version, "\nkernels = [\n", kernels, "]\nsamples = [\n", rows, "]\n\n[measured_on]\n",
             core::model_lines(device));
  if (text.size() > Document::max_bytes) {
    core::fail(KREG_INVALID, path, ": would grow past the limit of ", Document::max_bytes >> 20, " MiB");
  }
  const core::LockedFile file(path);
  if (file.size() != 0) static_cast<void>(read_document(path).required("measured_on"));
  file.replace(text);
} catch (const core::Failure& failure) {
  throw Error(failure.status(), failure.what());
}

}  // namespace kreg::fitting
