// The subcommands of `kreg`, apart from the parsing of their arguments.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace kreg::cli {

enum ExitCode { exit_ok = 0, exit_not_ok = 1, exit_bad_input = 2 };

struct Options {
  std::vector<std::string> command_line;

  bool json = false;
  std::vector<std::string> paths;
  std::string config;
  std::string tuning;
  std::string costs;
  std::string device;

  std::vector<std::string> problems;
  std::vector<std::string> filters;
  size_t shard = 0;
  size_t shards = 1;
  bool all_kernels = false;
  std::string transport = "auto";

  double timeout = 60;
  int restarts = 5;
  size_t resume = 0;  // rows that an earlier process finished, or faulted on

  std::string peer;
  double seconds = 0.15;
  bool chain = false;
  std::string lock;
  bool latency = false;

  std::string plugin;
  std::string kernels = "*";
  bool quick = false;
  bool tight = false;

  std::string output;
  std::vector<std::string> targets;  // the devices to trim for
  bool exact = false;

  double budget = 120;
  std::string times;
  std::vector<std::string> earlier_times;
  std::vector<std::string> fitted_costs{"*"};

  std::vector<std::string> program;  // for exec, with its arguments; for doctor, the files to examine
  std::string only;
};

ExitCode list(const Options& options);
ExitCode doctor(const Options& options);
ExitCode examine_imports(const Options& options);
ExitCode exec(const Options& options);
ExitCode explain(const Options& options);
ExitCode run(const Options& options);
ExitCode bench(const Options& options);
ExitCode latency(const Options& options);
ExitCode check(const Options& options);
ExitCode tune(const Options& options);
ExitCode calibrate(const Options& options);
ExitCode trim(const Options& options);

// Runs a command, and turns what it throws into a message and an exit code.
ExitCode guarded(const std::function<ExitCode()>& command);

}  // namespace kreg::cli
