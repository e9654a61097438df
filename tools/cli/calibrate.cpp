// The command `calibrate`.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cli/calibration_report.hpp"
#include "cli/device_lock.hpp"
#include "cli/supervisor.hpp"
#include "costs/fit.hpp"
#include "costs/problems.hpp"
#include "harness/collectives/oracle.hpp"
#include "harness/conformance.hpp"
#include "harness/stopwatch.hpp"

namespace kreg::cli {
namespace {

using fitting::Models;
using fitting::Sample;
using fitting::Values;
using harness::Contender;

// By the estimates, which may yet be wrong: what a slow card would spend all its time on.
constexpr double longest_us = 10000, hopeless_factor = 10;
constexpr size_t fewest_samples = 8;
constexpr size_t samples_between_writes = 50;  // so that a run that is cut short leaves its times

// The config's costs may be the very file that is yet to be written, and tuned winners would hide the choice.
Registry open_with_costs(const Options& options, const std::string& costs) {
  kreg_registry_options untuned = registry_options(options);
  untuned.tuning = options.tuning.c_str();
  untuned.costs = costs.c_str();
  return Registry::open(options.paths, untuned);
}

void say(const Options& options, const char* stage, const std::string& text) {
  print(options.json ? Json().text("stage", stage).text("detail", text).str() : formatted("{:<10}{}", stage, text));
}

// Before any time is spent.
void check_inputs(const Options& options, const Models& models) {
  if (!options.output.empty()) models.store(options.output, nullptr);
  for (const std::string& glob : options.fitted_costs) {
    const auto matches = [&](const std::string& name) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; };
    if (glob != "*" && std::ranges::none_of(models.names(), matches)) {
      throw Error(KREG_INVALID, "--only: no cost matches " + glob);
    }
  }
  if (!options.costs.empty()) say(options, "start", models.origin());
}

void fit_and_store(const Options& options, const Models& models, const std::vector<Sample>& samples) {
  if (samples.size() < fewest_samples) {
    throw Error(KREG_UNSUPPORTED, formatted("{} timed, but a fit needs {}: allow more --seconds, or name more problems",
                                            plural(samples.size(), "problem"), fewest_samples));
  }
  const harness::Stopwatch stopwatch;
  const Values before = models.values();
  if (std::ranges::all_of(samples, [&](const Sample& sample) { return std::isnan(models.regret(before, sample)); })) {
    throw Error(KREG_UNSUPPORTED, "no plugin offers any of the timed kernels: kreg doctor shows the plugins");
  }
  const Values after = fit(models, options.fitted_costs, samples,
                           [](size_t done, size_t most) { show_progress(done, most, "fitting"); });
  size_t moved = 0;
  for (size_t i = 0; i < after.size(); ++i) moved += after[i] != before[i] ? 1 : 0;
  say(options, "fitted", formatted("{} of {} costs in {:.0f} s", moved, after.size(), stopwatch.us() / 1e6));

  const Regrets regrets(models, samples, before, after);
  if (moved == 0 && samples.front().device.kind == KREG_DEVICE_CPU) warn("the CPU's estimates use none of the costs");
  if (!options.output.empty()) {
    models.store(options.output, regrets.got_worse() ? &before : &after);
    say(options, "stored",
        regrets.got_worse() ? "the starting costs, which choose better, in " + options.output
                            : "in " + options.output + ": name it as `costs` in a host's kreg.toml");
  }
  regrets.print_table(options.json);
}

ExitCode refit(const Options& options) {
  std::vector<Sample> samples;
  for (const std::string& path : options.earlier_times) {
    std::ranges::move(fitting::read_times(path), std::back_inserter(samples));
    if (!samples.empty() && samples.back().device.kind != samples.front().device.kind) {
      throw Error(KREG_INVALID, path + ": was measured on another kind of device than the files before it");
    }
  }
  if (samples.empty()) throw Error(KREG_INVALID, "--from: the files hold no times");
  const Registry registry = open_with_costs(options, options.costs);
  const Models models(registry, samples.front().device);
  check_inputs(options, models);
  fit_and_store(options, models, samples);
  return exit_ok;
}

std::vector<std::string> problems_to_time(const Options& options) {
  if (options.problems.empty()) return shard_of(fitting::random_problems(), options);
  const Selection selection(options);
  std::vector<std::string> problems;
  for (const Item& item : selection.items()) {
    if (!harness::is_collective(item.problem)) problems.push_back(item.words);
  }
  return problems;
}

class Calibrator {
 public:
  explicit Calibrator(const Options& options)
      : options_(options),
        problems_(problems_to_time(options)),
        supervisor_(options, open_with_costs(options, options.costs),
                    [this](const harness::KernelName& kernel, const std::string& what) { blame(kernel, what); }),
        rig_(supervisor_.rig()),
        models_(rig_.registry, rig_.device),
        timer_(rig_) {}

  ExitCode run() try {
    if (!supervisor_.resumed()) {
      say(options_, "kreg", kreg_version());
      say(options_, "device", describe(rig_.device));
      check_inputs(options_, models_);
      check_times_file();
    }
    if (options_.output.empty()) {
      time_problems();
      return exit_code();
    }
    check_kernels();
    if (supervisor_.resumed()) throw Error(KREG_DEVICE_ERROR, "a kernel faults, so nothing was measured");
    time_problems();
    fit_and_store(options_, models_, samples_);
    if (rig_.device.kind == KREG_DEVICE_CUDA) {
      const DeviceLock lock(options_.lock, DeviceLock::Use::alone);
      print_common_layers(open_with_costs(options_, options_.output), rig_.device, timer_, options_.json);
    }
    return exit_code();
  } catch (const harness::DeviceFault& fault) {
    blame(rig_.watchdog.suspect(), std::string("it faults: ") + fault.what());
    std::_Exit(exit_not_ok);  // nothing can be released on a device that has faulted
  }

 private:
  [[nodiscard]] ExitCode exit_code() const { return any_wrong_ ? exit_not_ok : exit_ok; }

  void blame(const harness::KernelName& kernel, const std::string& what) {
    any_wrong_ = true;
    say(options_, "wrong",
        formatted("{} on {}: {}", describe(kernel), conformance_.under_way, what.substr(0, what.find('\n'))));
  }

  void check_kernels() {
    const DeviceLock lock(options_.lock, DeviceLock::Use::shared);
    const harness::Stopwatch stopwatch;
    const std::vector<KernelInfo> kernels = harness::kernels_to_check(rig_.registry, rig_.device);
    if (kernels.empty()) throw Error(KREG_UNSUPPORTED, "no built kernel runs on this device: kreg doctor says why");
    harness::Checker checker(rig_);
    size_t wrong = 0;
    supervisor_.for_each_row(kernels.size(), [&](size_t index) {
      show_progress(index, kernels.size(), std::string("checking ") + kernels[index].name);
      check_kernel(rig_, checker, kernels[index], harness::Thoroughness::quick, conformance_);
      if (conformance_.breaches.empty()) return;
      ++wrong;
      blame(conformance_.breaches.front().name, conformance_.breaches.front().what);
    });
    say(options_, "checked",
        formatted("{} in {:.0f} s: {} wrong{}", plural(kernels.size(), "kernel"), stopwatch.us() / 1e6, wrong,
                  supervisor_.resumed() ? " since the last device fault" : ""));
  }

  void time_problems() {
    const DeviceLock lock(options_.lock, DeviceLock::Use::alone);
    const harness::Stopwatch stopwatch;
    size_t candidates = 0, tried = 0;
    for (; tried < problems_.size() && stopwatch.us() < options_.budget * 1e6; ++tried) {
      const double seconds_left = std::ceil(options_.budget - stopwatch.us() / 1e6);
      show_progress(tried, problems_.size(), formatted("measuring, for {:.0f} s at most", seconds_left));
      Sample sample(problems_[tried], rig_.device);
      time(sample);
      candidates += sample.timings.size();
      if (sample.timings.empty()) continue;
      samples_.push_back(std::move(sample));
      if (samples_.size() % samples_between_writes == 0) keep_times();
    }
    say(options_, "measured",
        formatted("{} of {} in {:.0f} s; {} were unserved or too large", plural(candidates, "candidate"),
                  plural(samples_.size(), "problem"), stopwatch.us() / 1e6, tried - samples_.size()));
    keep_times();
  }

  void time(Sample& sample) {
    conformance_.under_way = sample.words;
    std::vector<Contender> contenders =
        line_up(rig_.registry, sample.problem(), rig_.device, harness::Field::all_kernels).contenders;
    if (contenders.empty() || contenders.front().estimated_us > longest_us) return;
    std::vector<Contender*> sides;
    for (Contender& contender : contenders) {
      if (contender.estimated_us <= hopeless_factor * contenders.front().estimated_us) sides.push_back(&contender);
    }
    std::erase_if(sides, [](const Contender* side) { return !side->plan; });
    try {
      timer_.load(sample.problem());
    } catch (const Error& error) {
      if (error.status() == KREG_OUT_OF_MEMORY) return;
      throw;
    }
    const std::vector<double> times = timer_.skim(sides);
    for (size_t i = 0; i < sides.size(); ++i) {
      if (times[i] > 0) sample.timings.push_back({sides[i]->name.kernel, sides[i]->name.variant, times[i]});
    }
  }

  // Earlier times stay until there are new ones.
  void check_times_file() const {
    if (options_.times.empty()) return;
    if (std::filesystem::is_regular_file(options_.times) && !std::filesystem::is_empty(options_.times)) {
      static_cast<void>(fitting::read_times(options_.times));
    } else {
      write_times(options_.times, rig_.device, samples_);
    }
  }

  void keep_times() const {
    if (!options_.times.empty() && !samples_.empty()) write_times(options_.times, rig_.device, samples_);
  }

  const Options& options_;
  std::vector<std::string> problems_;
  Supervisor supervisor_;
  harness::Rig& rig_;
  Models models_;
  harness::Timer timer_;
  harness::Conformance conformance_;
  std::vector<Sample> samples_;
  bool any_wrong_ = false;
};

}  // namespace

ExitCode calibrate(const Options& options) {
  if (!options.earlier_times.empty()) return refit(options);
  if (options.output.empty() && options.times.empty()) {
    throw Error(KREG_INVALID, "name the file for the costs, as in: kreg calibrate -o costs.toml");
  }
  if (options.device.empty() && find_device(options).kind != KREG_DEVICE_CUDA) {
    throw Error(KREG_NO_DEVICE, "there is no GPU to calibrate: kreg doctor says why");
  }
  Calibrator calibrator(options);
  const ExitCode code = calibrator.run();
  DeviceLock::share_until_exit(options.lock);
  return code;
}

}  // namespace kreg::cli
