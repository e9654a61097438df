// The part of scripts/fit_costs.py that needs the C++ models.
//   kreg-fit DEVICE   prints the device's description
//   kreg-fit          reads a request, and prints the fitted costs with the estimates before and after
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "costs/fit.hpp"

// NOLINTBEGIN: the library's macro
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(kreg_device, kind, arch, processors, shared_bytes_per_block,
                                   shared_bytes_per_processor, threads_per_processor, clock_mhz, l2_bytes,
                                   memory_bytes_per_us)
// NOLINTEND

namespace kreg::fitting {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, plugin, kernel, variant, us)

namespace {

using nlohmann::json;

// Null for a candidate that is not offered.
json estimates(const Models& models, const std::vector<Sample>& samples) {
  json all;
  for (const Sample& sample : samples) {
    std::vector<double> us(sample.timings.size(), NAN);
    models.estimate(sample, us);
    all.push_back(us);
  }
  return all;
}

json answer(const json& request) {
  Models models(request.at("libraries").get<std::vector<std::string>>());
  for (const auto& [cost, value] : request.at("costs").items()) models.set(cost, value);
  // Otherwise a measured depthwise variant would drop out of sight whenever a cost moves it down the list.
  models.set("dwconv.shortlist", 1e6);

  std::vector<Workload> workloads;  // they own the problems' strings
  std::vector<Sample> all, fitted;
  for (const json& entry : request.at("samples")) {
    const Workload& workload = workloads.emplace_back(Workload::open({entry.at("problem").get<std::string>()}));
    all.push_back({*workload[0].problem, entry.at("device"), entry.at("timings")});
    if (!entry.at("held_out")) fitted.push_back(all.back());
  }

  json result{{"before", estimates(models, all)}, {"costs", json::object()}};
  const std::vector<std::string> costs = request.at("free");
  fit(models, costs, fitted, request.at("pull"));
  for (const std::string& cost : costs) result["costs"][cost] = models.get(cost);
  result["after"] = estimates(models, all);
  return result;
}

json description(const char* name) {
  const kreg_device device = Device::find(name);
  return {{"device", device}, {"name", &device.name[0]}};
}

}  // namespace
}  // namespace kreg::fitting

int main(int argc, char** argv) try {
  using namespace kreg::fitting;
  std::cout << (argc > 1 ? description(argv[1]) : answer(json::parse(std::cin))) << '\n';
} catch (const std::exception& error) {
  std::cerr << "kreg-fit: " << error.what() << '\n';
  return 1;
}
