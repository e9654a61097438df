// One rank in a process of its own, for process_test.cpp. It reads the id from standard input.
//   rank DEVICE RANK SIZE TRANSPORT TIMEOUT WORDS
// Checks each problem of WORDS, and prints their number or what went wrong. With the word "die" it joins and is killed.
#include <csignal>
#include <iostream>

#include "harness/collectives/participant.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  kreg::CommunicatorId id{};
  std::cin.read(reinterpret_cast<char*>(&id), sizeof id);
  const kreg::Device device = kreg::Device::find(arguments.at(1));
  const kreg::CommunicatorOptions options{.timeout_seconds = std::stod(arguments.at(5)),
                                          .transport = static_cast<kreg_transport>(std::stoi(arguments.at(4)))};
  kreg::harness::Participant rank(kreg::Communicator::create(kreg::Registry::open(), id, std::stoi(arguments.at(2)),
                                                             std::stoi(arguments.at(3)), device, options),
                                  device, options.transport == KREG_TRANSPORT_AUTO);
  if (arguments.at(6) == "die") std::raise(SIGKILL);

  size_t checked = 0;
  for (size_t i = 6; i < arguments.size(); ++i) {
    for (const kreg::Workload::Entry& entry : kreg::Workload::open({arguments[i], "ranks=" + arguments[3]})) {
      const kreg::harness::CollectiveOracle oracle(*entry.problem);
      rank.communicator().run(rank.prepare(oracle));
      const std::string wrong = rank.judge(oracle);
      if (!wrong.empty()) throw std::runtime_error(kreg::to_words(*entry.problem) + ": " + wrong);
      ++checked;
    }
  }
  std::cout << checked << " right";
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what();
  return 1;
}
