// The main of every test program. Cases in TEST_SUITE("gpu") run only where there is a GPU, and a program that
// runs no case tells Meson that it was skipped.
#define DOCTEST_CONFIG_IMPLEMENT
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

constexpr int exit_skipped = 77;

// Asks the driver itself, so that a fault in kreg cannot turn failures into skips.
bool gpu_present() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return false;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return init != nullptr && get_count != nullptr && init(0) == 0 && get_count(&count) == 0 && count > 0;
}

bool ran_no_case = false;

struct CaseCounter : doctest::IReporter {
  explicit CaseCounter(const doctest::ContextOptions& /*options*/) {}
  void test_run_end(const doctest::TestRunStats& stats) override {
    ran_no_case = stats.numTestCasesPassingFilters == 0;
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv, argv + argc);
  const bool wants_gpu = std::count(arguments.begin(), arguments.end(), "--test-suite-exclude=gpu") == 0;

  doctest::registerReporter<CaseCounter>("case counter", 0, /*isReporter=*/false);
  doctest::Context context(argc, argv);
  if (wants_gpu && !gpu_present()) {
    std::cout << "No GPU: the gpu suite is skipped.\n";
    context.addFilter("test-suite-exclude", "gpu");
  }
  const int status = context.run();
  return ran_no_case ? exit_skipped : status;
}
