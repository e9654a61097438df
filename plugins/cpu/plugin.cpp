// The plugin `cpu`: what runs where there is no GPU.
#include "cpu/collectives/rank.hpp"
#include "cpu/compute.hpp"

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) {
  static constexpr kreg_plugin plugin{
      .struct_size = sizeof(kreg_plugin),
      .abi = KREG_PLUGIN_ABI,
      .name = "cpu",
      .keys = KREG_KEYS_CPU_COMPUTE KREG_KEYS_COLLECTIVES,
      .compute = &kreg::compute_interface<kreg::cpu::Compute>,
      .communicator = &kreg::collectives::communicator_interface<kreg::collectives::CpuRank>};
  kreg::set_host(host);
  return &plugin;
}
