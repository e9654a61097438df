// The command line of `kreg`. The only file that sees CLI11, which is slow to compile.
#include <kreg/kreg.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/output.hpp"

namespace {

using kreg::cli::Options;

// CLI::Range alone lets NaN through.
CLI::Validator seconds_up_to(double most) {
  const auto not_nan = [](const std::string& text) {
    return std::isnan(std::strtod(text.c_str(), nullptr)) ? "Value " + text + " is not a number" : std::string();
  };
  return CLI::Range(0.0, most) & CLI::Validator(not_nan, "");
}

class CommandLine {
 public:
  explicit CommandLine(Options& options) : options_(options) {
    app_.set_version_flag("--version", std::string("kreg ") + kreg_version());
    app_.require_subcommand(1);

    add("list", "List the plugins and their kernels", kreg::cli::list);
    add("doctor", "Show the devices, the search path, and each plugin loaded or why not", [](const Options& given) {
      return (given.program.empty() ? kreg::cli::doctor : kreg::cli::examine_imports)(given);
    }).add_option("PROGRAM", options.program, "Instead, say which imports of these files the drop-in libraries lack");

    CLI::App& exec = *app_.add_subcommand("exec", "Run a program on the drop-in libraries");
    exec.footer("The program follows two dashes, as in: kreg exec -- llama-bench -m model.gguf");
    exec.callback([this] { command_ = kreg::cli::exec; });
    exec.add_option("--only", options.only, "Replace just this library, such as cublas")->type_name("NAME");

    CLI::App& explain =
        add("explain", "Show the kernel chosen and why others declined; run nothing", kreg::cli::explain);
    take_problems(explain, "Show every candidate, not only the best few");

    CLI::App& run = add("run", "Run on seeded data and check against reference", kreg::cli::run);
    take_problems(run, "Check every kernel and variant that fits");
    take_transport(run);
    take_supervision(run);
    run.add_flag("--tight", options.tight, "Exact allocations instead of guard zones: for compute-sanitizer");

    CLI::App& bench = add("bench", "Check, then time", kreg::cli::bench);
    take_problems(bench, "Check and time every kernel and variant that fits");
    take_transport(bench);
    take_supervision(bench);
    bench.add_option("--vs", options.peer, "Time this plugin too, at its best")->type_name("PLUGIN");
    take_timing(bench);
    take_lock(bench);
    bench.add_flag("--latency", options.latency, "Measure the host's side: the first call, a run, and planning")
        ->excludes("--all-kernels", "--chain", "--lock");

    CLI::App& check = add("check", "Check each kernel on edge cases derived from its tile", kreg::cli::check);
    check.add_option("PLUGIN", options.plugin, "Default: every plugin that serves unasked");
    check.add_option("--kernel", options.kernels, "Only the kernels that match")->type_name("GLOB");
    check.add_flag("--quick", options.quick, "One small problem a kernel, in exact allocations: for compute-sanitizer");
    take_device_and_shard(check);
    take_supervision(check);

    CLI::App& tune = add("tune", "Check and time the candidates, and store the winners", kreg::cli::tune);
    take_rows(tune);
    take_output(tune, "The tuning file to make or add to");
    take_device_and_shard(tune);
    take_supervision(tune);
    take_timing(tune);
    tune.get_option("--tuning")
        ->description("Refused: tune adds to the file that -o names")
        ->check([](const std::string& /*file*/) {
          return "tune reads no tuning file but the one that -o names, which it adds to";
        });

    take_calibration(add("calibrate", "Check the kernels, and fit their costs to this device", kreg::cli::calibrate));

    CLI::App& trim = add("trim", "Write the kernel set that these problems need; needs no GPU", kreg::cli::trim);
    take_rows(trim);
    take_output(trim, "The kernel set to write");
    trim.add_option(
            "--device", options.targets,
            "Such as sm_80,sm_90 or cuda (default: those of the tuning file and the sets, else a GPU, else sm_90)")
        ->delimiter(',')
        ->allow_extra_args(false);
    trim.add_flag("--exact", options.exact, "Keep no any-shape kernels: other sizes may then not run");

    // Last, since a command inherits the footer that there is when it is added.
    app_.footer("Example: kreg bench op=gemm type=bf16 m=4096 n=4096 k=4096 --vs cublas");
    bench.footer(app_.get_footer());
  }

  int execute(int argc, char** argv) {
    try {
      if (argc > 1 && argv[1][0] != '-') require_command(argv[1]);
      app_.parse(argc > 1 && argv[1] == std::string("exec") ? take_program(argc, argv) : argc, argv);
    } catch (const CLI::ParseError& error) {
      std::ostringstream help;
      if (app_.exit(error, help) != 0) return kreg::cli::exit_bad_input;
      kreg::cli::print_verbatim(help.str());
      return kreg::cli::exit_ok;
    }
    return kreg::cli::guarded([&] { return options_.latency ? kreg::cli::latency(options_) : command_(options_); });
  }

 private:
  using Command = kreg::cli::ExitCode (*)(const Options&);

  void require_command(const std::string& word) const {
    std::string names;
    for (const CLI::App* command : app_.get_subcommands({})) {
      if (command->get_name() == word) return;
      names += (names.empty() ? "" : ", ") + command->get_name();
    }
    throw CLI::ValidationError(word, "is not a command; they are " + names);
  }

  // Returns how many arguments are kreg's own. CLI11 must not see the others, since it would split one such as [1,2].
  int take_program(int argc, char** argv) {
    char** const end = argv + argc;
    char** const mark = std::find(argv, end, std::string("--"));
    if (mark != end) options_.program.assign(mark + 1, end);
    // Without the mark, exec says how to name a program, which helps more than CLI11's complaint about the first word.
    app_.get_subcommand("exec")->prefix_command(mark == end);
    return static_cast<int>(mark - argv);
  }

  CLI::App& add(const char* name, const char* description, Command command) {
    CLI::App& app = *app_.add_subcommand(name, description);
    app.callback([this, command] { command_ = command; });
    app.add_flag("--json", options_.json, "Print one JSON object a line");
    app.add_option("--path", options_.paths, "Search this folder for plugins first")
        ->type_name("FOLDER")
        ->check(CLI::ExistingDirectory)
        ->allow_extra_args(false);
    app.add_option("--config", options_.config, "A host's kreg.toml (default: KREG_CONFIG)")->type_name("FILE");
    app.add_option("--tuning", options_.tuning, "A file from kreg tune (default: the config's)")->type_name("FILE");
    app.add_option("--costs", options_.costs, "A file from kreg calibrate (default: the config's)")->type_name("FILE");
    return app;
  }

  void take_device_and_shard(CLI::App& app) {
    app.add_option("--device", options_.device,
                   "cpu, cuda[:N], cuda:N@sm_75, or to explain, sm_86 (default: a GPU if there is one)");
    app.add_option_function<std::string>(
           "--shard", [this](const std::string& text) { parse_shard(text); }, "Only the I-th of every N")
        ->type_name("I/N");
  }

  void take_rows(CLI::App& app) {
    app.add_option("PROBLEMS", options_.problems, "Workload files and key=value words")->required();
    app.add_option("--filter", options_.filters, "Only the rows whose name matches; may be repeated")
        ->type_name("GLOB")
        ->allow_extra_args(false);
  }

  void take_problems(CLI::App& app, const char* all_kernels) {
    take_rows(app);
    app.add_flag("--all-kernels", options_.all_kernels, all_kernels);
    take_device_and_shard(app);
  }

  void take_transport(CLI::App& app) {
    app.add_option("--transport", options_.transport,
                   "Collectives: on registered buffers, staged, through host memory, or as between GPUs")
        ->check(CLI::IsMember({"auto", "staged", "host", "peer"}))
        ->capture_default_str();
  }

  void take_output(CLI::App& app, const char* description) {
    app.add_option("-o,--output", options_.output, description)->type_name("FILE")->required();
  }

  void take_timing(CLI::App& app) {
    app.add_flag("--chain", options_.chain, "Time calls back to back, with no foreign kernel between them");
    app.add_option("--seconds", options_.seconds, "Time to spend measuring each problem")
        ->check(seconds_up_to(3600))
        ->capture_default_str();
  }

  void take_lock(CLI::App& app) {
    app.add_option("--lock", options_.lock, "Take turns on the device with the other processes that name this file")
        ->type_name("FILE");
  }

  void take_calibration(CLI::App& app) {
    app.add_option("PROBLEMS", options_.problems, "Workload files and key=value words (default: random layers)");
    take_output(app, "The file of costs to make or add to");
    app.get_option("--output")->required(false);
    app.get_option("--costs")->description("Start from this file's costs (default: the built-in ones)");
    take_device_and_shard(app);
    take_supervision(app);
    take_lock(app);
    app.add_option("--seconds", options_.budget, "The most time to spend measuring, in all")
        ->check(seconds_up_to(86400))
        ->capture_default_str();
    app.add_option("--times", options_.times, "Write the measured times here. Without -o, do nothing else")
        ->type_name("FILE");
    app.add_option("--from", options_.earlier_times, "Fit to these files of times, and use no device")
        ->type_name("FILE")
        ->excludes("PROBLEMS", "--times", "--device", "--shard", "--seconds", "--lock");
    app.add_option("--only", options_.fitted_costs, "Fit only the costs that match, such as 'wgmma.*,common.*'")
        ->type_name("GLOBS")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  // A restart appends its own --restarts and --resume to the command line.
  void take_supervision(CLI::App& app) {
    app.add_option("--timeout", options_.timeout, "Seconds after which a kernel counts as hung; 0: never")
        ->check(seconds_up_to(1e6))
        ->capture_default_str();
    app.add_option("--restarts", options_.restarts, "Device faults to go on after, each time in a new process")
        ->check(CLI::Range(0, 1000))
        ->capture_default_str()
        ->take_last();
    app.add_option("--resume", options_.resume)->take_last()->group("");
  }

  // Counting from 0 and from 1 both cover every row.
  void parse_shard(const std::string& text) {
    std::istringstream stream(text);
    int index = -1;
    int count = 0;
    char slash = 0;
    stream >> index >> slash >> count;
    if (!stream || !stream.eof() || slash != '/' || index < 0 || count < 1 || index > count) {
      throw CLI::ValidationError("--shard", "expected I/N with I at most N, such as 2/8, but got " + text);
    }
    options_.shard = index % count;
    options_.shards = count;
  }

  Options& options_;
  CLI::App app_{"A registry of GPU kernels", "kreg"};
  Command command_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  options.command_line.assign(argv, argv + argc);
  return CommandLine(options).execute(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "kreg: %s\n", error.what());
  return kreg::cli::exit_not_ok;
}
