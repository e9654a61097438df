#include "cli/calibration_report.hpp"

#include <array>
#include <cmath>

#include "harness/words.hpp"

namespace kreg::cli {
namespace {

constexpr const char* all_operations = "all";
constexpr double noise = 0.005;  // of a mean regret
constexpr double seconds_a_layer = 0.05;

struct Layer {
  const char *title, *vendor, *words;
};
constexpr std::array<Layer, 9> common_layers{{
    {"f16 4096x4096x4096", "cublas", "op=gemm type=f16 m=4096 n=4096 k=4096 b_layout=col"},
    {"bf16 512x4096x1024", "cublas", "op=gemm type=bf16 m=512 n=4096 k=1024 b_layout=col"},
    {"f16 16x4096x4096", "cublas", "op=gemm type=f16 m=16 n=4096 k=4096 b_layout=col"},
    {"s8 4096x4096x4096", "cublas", "op=gemm type=s8 m=4096 n=4096 k=4096 b_layout=col"},
    {"f32 2048x2048x2048", "cublas", "op=gemm type=f32 m=2048 n=2048 k=2048"},
    {"f16 3x3 fprop", "cudnn", "op=conv type=f16 layout=nhwc n=32 c=128 k=128 size=28,28 filter=3 pad=1"},
    {"f16 3x3 dgrad", "cudnn", "op=conv type=f16 layout=nhwc n=32 c=128 k=128 size=28,28 filter=3 pad=1 pass=dgrad"},
    {"f16 3x3 wgrad", "cudnn", "op=conv type=f16 layout=nhwc n=32 c=128 k=128 size=28,28 filter=3 pad=1 pass=wgrad"},
    {"f16 7x7 depthwise", "cudnn", "op=dwconv type=f16 layout=nhwc n=32 c=192 size=28,28 filter=7 pad=3"},
}};

void print_layer(const Layer& layer, const harness::KernelName& name, double us, double vendor_us, bool as_json) {
  if (as_json) {
    Json json;
    json.text("problem", layer.words).text("kernel", name.kernel).integer("variant", name.variant).number("us", us);
    return print(json.text("peer", layer.vendor).number("peer_us", vendor_us));
  }
  print(formatted("{:<20}{:>9}  {:<7}{:>9}{:>7}  {}", layer.title, figure(us, 1), layer.vendor, figure(vendor_us, 1),
                  figure(vendor_us / us, 2), name.kernel));
}

}  // namespace

void Regrets::Tally::add(double regret) {
  log_sum += std::log(regret);
  worst = std::max(worst, regret);
}

Regrets::Regrets(const fitting::Models& models, const std::vector<fitting::Sample>& samples,
                 const fitting::Values& before, const fitting::Values& after) {
  for (const fitting::Sample& sample : samples) {
    if (!sample.is_held_out()) continue;
    const double old_regret = models.regret(before, sample), new_regret = models.regret(after, sample);
    if (std::isnan(old_regret + new_regret)) continue;
    for (Group* group : {&groups_[harness::parse_words(sample.words)["op"]], &groups_[all_operations]}) {
      ++group->problems;
      group->before.add(old_regret);
      group->after.add(new_regret);
    }
  }
}

bool Regrets::got_worse() const {
  if (groups_.empty()) return false;
  const Group& all = groups_.at(all_operations);
  return all.after.log_sum - all.before.log_sum > noise * static_cast<double>(all.problems);
}

void Regrets::print_table(bool as_json) const {
  if (!as_json && !groups_.empty()) {
    print("\nThe choice's time over the fastest candidate's, on problems that the fit did not see:");
    print("op        problems  mean before   after  worst before   after");
  }
  for (const auto& [operation, group] : groups_) {
    const auto count = static_cast<double>(group.problems);
    const double before = std::exp(group.before.log_sum / count), after = std::exp(group.after.log_sum / count);
    if (as_json) {
      Json json;
      json.text("op", operation).integer("problems", group.problems).number("before", before).number("after", after);
      print(json.number("worst_before", group.before.worst).number("worst_after", group.after.worst));
    } else {
      print(formatted("{:<10}{:>8}{:>13.3f}{:>8.3f}{:>14.2f}{:>8.2f}", operation, group.problems, before, after,
                      group.before.worst, group.after.worst));
    }
  }
}

void print_common_layers(const Registry& registry, const Device& device, harness::Timer& timer, bool as_json) {
  if (!as_json) print("\nlayer                 kreg us  vendor        us  ratio  kernel");
  for (size_t index = 0; index < common_layers.size(); ++index) {
    const Layer& layer = common_layers.at(index);
    show_progress(index, common_layers.size(), layer.title);
    const Workload workload = Workload::open({layer.words});
    const Problem& problem = *workload[0].problem;
    harness::Lineup ours = line_up(registry, problem, device, harness::Field::choice);
    if (ours.contenders.empty()) continue;
    harness::Lineup theirs =
        line_up(registry, harness::for_peer(problem, layer.vendor), device, harness::Field::all_kernels);
    timer.load(problem);
    std::vector<harness::Contender*> sides{&ours.contenders.front()};
    if (harness::Contender* peer = timer.fastest(theirs.contenders)) sides.push_back(peer);
    const std::vector<double> times = timer.measure(sides, seconds_a_layer);
    print_layer(layer, sides.front()->name, times.front(), times.size() > 1 ? times.back() : NAN, as_json);
  }
}

}  // namespace kreg::cli
