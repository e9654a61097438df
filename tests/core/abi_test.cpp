// Hosts and plugins of other releases, and careless ones.
#include <kreg/communicator.h>

#include <cstring>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

TEST_CASE("an older host's struct is neither read nor written past its size") {
  constexpr size_t older_size = offsetof(Problem, alpha);
  Problem older;
  std::memset(static_cast<void*>(&older), 0x55, sizeof older);
  const Problem untouched = older;
  kreg_problem_init(&older, older_size);
  older.m = older.n = older.k = 3;
  CHECK(to_words(older) == "op=gemm type=f16 m=3 n=3 k=3");

  REQUIRE(kreg_problem_resolve(&older, &older) == KREG_OK);
  CHECK(older.struct_size == older_size);
  CHECK(older.lda == 3);
  CHECK(older.alpha == untouched.alpha);
  CHECK(older.variant == untouched.variant);

  kreg_device device{.struct_size = offsetof(kreg_device, name), .name = "kept"};
  REQUIRE(kreg_device_find("sm_90", &device) == KREG_OK);
  CHECK(device.processors == 132);
  CHECK(std::string(device.name) == "kept");
}

TEST_CASE("a newer host's struct is accepted until it uses a newer field") {
  struct {
    Problem known;
    int64_t added = -1;
  } newer;
  kreg_problem_init(&newer.known, sizeof newer);
  CHECK(newer.added == 0);
  newer.known.m = newer.known.n = newer.known.k = 3;
  CHECK(to_words(newer.known) == "op=gemm type=f16 m=3 n=3 k=3");
  newer.added = 1;
  CHECK_HOLDS(failure([&] { to_words(newer.known); }), "a field of a release newer than");
}

TEST_CASE("a C host gets a call's defaults, which are not zeros") {
  kreg_call call;
  std::memset(static_cast<void*>(&call), 0x55, sizeof call);
  kreg_call_init(&call, sizeof call);
  CHECK(call.struct_size == sizeof call);
  CHECK(call.op == KREG_OP_ALL_REDUCE);
  CHECK(call.to == KREG_NO_RANK);
  CHECK(call.from == KREG_NO_RANK);
  CHECK(call.stream == nullptr);
}

TEST_CASE("an older plugin's structs may end early") {
  const Sandbox sandbox;
  Script& script = sandbox.add_plugin("older");
  script.compute_size = offsetof(kreg_compute_interface, describe);
  script.candidates[0].struct_size = offsetof(kreg_candidate, blocks);
  script.candidates[0].blocks = 77;
  const Verdict verdict = sandbox.open().explain({.m = 1, .n = 1, .k = 1}, Device::cpu()).verdicts.at(0);
  CHECK(verdict.variant_words.empty());
  CHECK(verdict.candidate->struct_size == sizeof(kreg_candidate));
  CHECK(verdict.candidate->blocks == 0);
}

TEST_CASE("a plugin that offers a malformed candidate is declined, naming the fault") {
  const Sandbox sandbox;
  kreg_candidate& offered = sandbox.add_plugin("careless").candidates[0];
  const auto message = [&] { return sandbox.open().explain({.m = 1, .n = 1, .k = 1}, Device::cpu()).message; };
  offered.kernel = nullptr;
  CHECK_HOLDS(message(), "careless: offered a kreg_candidate that names no kernel");
  offered.struct_size = 0;
  CHECK_HOLDS(message(), "careless: offered a kreg_candidate whose struct_size is not set");
}

TEST_CASE("null pointers and unset sizes are errors, not crashes") {
  const Registry registry = Sandbox().open();
  const Problem gemm{.m = 1, .n = 1, .k = 1};
  const Device cpu = Device::cpu();
  kreg_plan* plan = nullptr;
  size_t bytes = 0;
  CHECK(kreg_plan_create(nullptr, &gemm, &cpu, &plan) == KREG_INVALID);
  CHECK(kreg_plan_create(registry.handle(), nullptr, &cpu, &plan) == KREG_INVALID);
  CHECK(kreg_plan_create(registry.handle(), &gemm, nullptr, &plan) == KREG_INVALID);
  CHECK(kreg_plan_create(registry.handle(), &gemm, &cpu, nullptr) == KREG_INVALID);
  CHECK(kreg_registry_run(registry.handle(), &gemm, &cpu, nullptr, nullptr, 0, nullptr) == KREG_INVALID);
  CHECK(kreg_registry_visit_kernels(registry.handle(), nullptr, nullptr) == KREG_INVALID);
  CHECK(kreg_problem_operand_bytes(&gemm, static_cast<kreg_operand>(operand_table().size()), &bytes) == KREG_INVALID);
  CHECK(kreg_workload_at(nullptr, 0) == nullptr);
  CHECK_HOLDS(failure([] { resolve({.struct_size = 0}); }), "problem: struct_size is 0");
  CHECK_HOLDS(failure([&] { static_cast<void>(registry.plan(gemm, {.processors = 0})); }), "describes no device");
  kreg_plan_destroy(nullptr);
  kreg_registry_close(nullptr);
  kreg_workload_close(nullptr);
}

}  // namespace
}  // namespace kreg::test
