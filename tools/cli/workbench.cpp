#include "cli/workbench.hpp"

namespace kreg::cli {

Workbench::Workbench(const Options& options, Registry registry, bool timed)
    : selection_(options),
      report_(options, selection_, timed),
      collectives_(options, selection_, timed),
      supervisor_(options, std::move(registry),
                  [this](const harness::KernelName& kernel, const std::string& what) {
                    report_.add(failed_row(*under_way_, kernel, what));
                  }),
      checker_(rig()),
      timer_(rig(), options.chain ? harness::Spacing::chain : harness::Spacing::apart) {}

ExitCode Workbench::report(const RowsOf& rows_of) {
  if (!resumed()) report_.begin(rig().device);
  supervisor_.for_each_row(items().size(), [&](size_t index) {
    under_way_ = &items()[index];
    show_progress(index, items().size(), under_way_->label);
    for (const Row& row : rows_of(*under_way_)) report_.add(row);
  });
  report_.summarize();
  return report_.all_ok() && !resumed() ? exit_ok : exit_not_ok;
}

}  // namespace kreg::cli
