// The plugin `collectives`: communicators among the GPUs of one machine.
#include "collectives/rank.hpp"

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) {
  static constexpr kreg_plugin plugin =
      kreg::collectives::communicator_plugin<kreg::collectives::GpuRank>("collectives");
  kreg::set_host(host);
  return &plugin;
}
