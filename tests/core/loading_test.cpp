#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "sandbox.hpp"

namespace kreg::test {
namespace {

namespace fs = std::filesystem;

constexpr Problem small_gemm{.m = 2, .n = 2, .k = 2};

void run(const Plan& plan) {
  alignas(16) static char memory[3][16];
  plan.run({.a = memory[0], .b = memory[1], .out = memory[2]});
}

std::optional<PluginInfo> find(const Registry& registry, const std::string& name, const kreg_device* device = nullptr) {
  for (const PluginInfo& plugin : registry.plugins(device)) {
    if (plugin.name == name) return plugin;
  }
  return std::nullopt;
}

// The child's exit code, or -1 if it died.
int exit_code_of(const std::function<int()>& child) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid == 0) std::exit([&]() noexcept { return child(); }());
  int status = 0;
  waitpid(pid, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_CASE("a broken plugin is skipped with its reason, and the rest serve") {
  const Sandbox sandbox;
  sandbox.add_plugin("good");
  std::string reason;
  const auto cut_to = [&](double share) {
    const fs::path library = sandbox.add_library("bad", "fake_plugin");
    fs::resize_file(library, static_cast<uintmax_t>(static_cast<double>(fs::file_size(library)) * share));
    reason = "is cut short";
  };
  SUBCASE("cut to nothing") { cut_to(0); }
  SUBCASE("cut within its code") { cut_to(0.2); }
  SUBCASE("cut near its end") { cut_to(0.999); }
  SUBCASE("not a library") {
    sandbox.add_manifest("bad");
    sandbox.write("libbad.so", std::string(200, 'x'));
    reason = "is not a 64-bit shared library";
  }
  SUBCASE("no library") {
    sandbox.add_manifest("bad");
    reason = "libbad.so: No such file";
  }
  SUBCASE("an undefined symbol") {
    sandbox.add_library("bad", "unlinked_plugin");
    reason = "defined_nowhere";
  }
  SUBCASE("no entry point") {
    sandbox.add_library("bad", "no_plugin");
    reason = "does not export kreg_plugin_entry";
  }
  SUBCASE("another ABI in the library") {
    sandbox.add_plugin("bad").abi = 2;
    reason = "has ABI version 2";
  }
  SUBCASE("another ABI in the manifest") {
    sandbox.write("bad.toml", "name = 'bad'\nabi = 7");
    reason = "bad.toml:2: abi: the plugin has ABI version 7";
  }
  SUBCASE("another plugin's library") {
    sandbox.add_plugin("bad").name = "other";
    reason = "is the plugin other, not bad";
  }
  SUBCASE("no types declared") {
    sandbox.add_plugin("bad").keys = "op=gemm m n k";
    reason = "do not declare type";
  }
  SUBCASE("a function missing") {
    sandbox.add_plugin("bad").compute_size = offsetof(kreg_compute_interface, destroy);
    reason = "a function of kreg_compute_interface";
  }
  SUBCASE("no size in the plugin") {
    sandbox.add_plugin("bad").plugin_size = 0;
    reason = "libbad.so: kreg_plugin: struct_size is 0";
  }
  SUBCASE("no size in its compute interface") {
    sandbox.add_plugin("bad").compute_size = 0;
    reason = "libbad.so: kreg_compute_interface: struct_size is 0";
  }
  SUBCASE("no size in its communicator interface") {
    Script& script = sandbox.add_plugin("bad");
    script.communicates = true;
    script.communicator_size = 0;
    reason = "libbad.so: kreg_communicator_interface: struct_size is 0";
  }
  SUBCASE("no size in a kernel") {
    sandbox.add_plugin("bad").kernel.struct_size = 0;
    reason = "libbad.so: kreg_kernel_info: struct_size is 0";
  }
  SUBCASE("a kernel without a name") {
    sandbox.add_plugin("bad").kernel.name = nullptr;
    reason = "libbad.so: kernel 0 of its table has no name";
  }
  SUBCASE("a name that no pin can hold") {
    sandbox.write("bad.toml", "name = 'b a d'\nabi = 1");
    reason = "bad.toml:1: name: expected one name";
  }
  SUBCASE("a misspelt manifest") {
    sandbox.add_manifest("bad", "operation = ['gemm']");
    reason = "bad.toml:4: operation: unknown key; did you mean operations?";
  }
  SUBCASE("a newer manifest") {
    sandbox.write("bad.toml", "version = 2");
    reason = "bad.toml:1: version: 2 is newer";
  }
  const Registry registry = sandbox.open();
  CHECK(registry.plan(small_gemm, Device::cpu()).plugin() == "good");
  CHECK_HOLDS(find(registry, "bad").value().skipped, reason);
  CHECK(registry.kernels().size() == 1);
  CHECK_HOLDS(registry.explain(problem("m=2 n=2 k=2 plugin=bad"), Device::cpu()).message, reason);
}

TEST_CASE("a plugin is skipped for a GPU that it holds no code for") {
  const Sandbox sandbox;
  sandbox.add_plugin("hopper", gemm_on_gpu + std::string("architectures = ['sm_90a']"));
  sandbox.add_plugin("ampere", gemm_on_gpu + std::string("architectures = ['sm_80']"));
  sandbox.add_plugin("portable", gemm_on_gpu + std::string("architectures = ['compute_80']"));
  sandbox.add_plugin("orin", gemm_on_gpu + std::string("architectures = ['sm_87']"));
  const Registry registry = sandbox.open();
  const auto skipped = [&](const char* plugin, const char* arch) {
    const Device device = Device::find(arch);
    return find(registry, plugin, &device).value().skipped;
  };
  CHECK(skipped("hopper", "sm_90").empty());
  CHECK(skipped("hopper", "sm_100") == "holds no code for sm_100, only for sm_90a");
  CHECK(skipped("ampere", "sm_86").empty());
  CHECK_FALSE(skipped("ampere", "sm_90").empty());
  CHECK(skipped("portable", "sm_120").empty());
  CHECK_FALSE(skipped("portable", "sm_75").empty());

  INFO("a Tegra shares no machine code with other GPUs");
  CHECK(skipped("ampere", "sm_87") == "holds no code for sm_87, only for sm_80");
  CHECK(skipped("portable", "sm_87").empty());
  CHECK(skipped("orin", "sm_87").empty());
  CHECK_FALSE(skipped("orin", "sm_89").empty());
}

TEST_CASE("only the plugins that could be chosen are loaded") {
  const Sandbox sandbox;
  const Script& fits = sandbox.add_plugin("fits");
  const std::vector<const Script*> others{
      &sandbox.add_plugin("gpu_only", gemm_on_gpu),
      &sandbox.add_plugin("conv_only", "operations = ['conv', 'from_the_future']\ndevices = ['cpu']"),
      &sandbox.add_plugin("shy", gemm_on_cpu + std::string("on_request = ['cpu']")),
      &sandbox.add_plugin("slow", gemm_on_cpu + std::string("last_resort = true"))};
  const Registry registry = sandbox.open();
  CHECK(fits.host == nullptr);
  CHECK(registry.plan(small_gemm, Device::cpu()).plugin() == "fits");
  for (const Script* other : others) CHECK(other->host == nullptr);
}

TEST_CASE("the host's folders come before KREG_PATH, and the first manifest of a name wins") {
  const Sandbox first;
  const Sandbox second;
  const Script& winner = first.add_plugin("twin");
  second.add_plugin("twin");
  setenv("KREG_PATH", (second.folder().string() + ":" + first.folder().string()).c_str(), 1);
  const Registry registry = Registry::open({first.folder()});
  unsetenv("KREG_PATH");

  REQUIRE(registry.paths().size() == 3);
  CHECK(registry.paths()[1] == second.folder());
  run(registry.plan(problem("m=2 n=2 k=2 plugin=twin"), Device::cpu()));
  CHECK(winner.runs == 1);
  CHECK_HOLDS(registry.plugins()[1].skipped, "is hidden by " + first.folder().string());
}

TEST_CASE("a plugin planted in the working directory is not loaded") {
  const Sandbox sandbox;
  const Script& planted = sandbox.add_plugin("planted");
  CHECK(exit_code_of([&] {
          fs::current_path(sandbox.folder());
          setenv("KREG_PATH", "::", 1);
          return find(Registry::open({""}), "planted") || planted.host != nullptr ? 1 : 0;
        }) == 0);
}

TEST_CASE("a manifest's operations in one string are refused, not passed over as a newer one") {
  const Sandbox sandbox;
  sandbox.add_plugin("fake", "operations = 'gemm, conv'");
  CHECK_HOLDS(sandbox.open().plugins().at(0).skipped, "operations: expected one name, not \"gemm, conv\"");
}

TEST_CASE("a manifest with a BOM, CRLF and capitals reads as the clean one does") {
  const Sandbox sandbox;
  sandbox.add_plugin("saved");
  sandbox.write("saved.toml",
                "\xef\xbb\xbfname = 'SAVED'\r\nabi = 1\r\nlibrary = 'libsaved.so'\r\noperations = ['GEMM']\r\n"
                "devices = ['CPU']\r\narchitectures = ['SM_90A']\r\n");
  CHECK(sandbox.open().plan(small_gemm, Device::cpu()).plugin() == "saved");
}

TEST_CASE("two plugins that hold the same template kernel each run their own") {
  const Sandbox sandbox;
  const Script& one = sandbox.add_plugin("one");
  const Script& two = sandbox.add_plugin("two");
  const Registry registry = sandbox.open();
  for (const std::string name : {"one", "two", "two"}) {
    run(registry.plan(problem("m=2 n=2 k=2 plugin=" + name), Device::cpu()));
  }
  CHECK(one.runs == 1);
  CHECK(two.runs == 2);
}

TEST_CASE("plans outlive their registry") {
  const Sandbox sandbox;
  const Script& script = sandbox.add_plugin("kept");
  const Plan plan = sandbox.open().plan(small_gemm, Device::cpu());
  run(plan);
  CHECK(script.runs == 1);
  CHECK(plan.plugin() == "kept");
  CHECK(plan.kernel() == "kept_kernel");
}

TEST_CASE("static destructors may close a registry, run a plan and see an error") {
  struct RunsAtExit {
    std::optional<Plan> plan;
    ~RunsAtExit() {
      run(*plan);
      if (kreg_plan_run(plan->handle(), nullptr, nullptr, 0, nullptr) != KREG_INVALID) std::_Exit(1);
      if (std::string_view(kreg_last_error()) != "operands is null") std::_Exit(2);
    }
  };
  const Sandbox sandbox;
  sandbox.add_plugin("kept");
  CHECK(exit_code_of([&] {
          static RunsAtExit last;
          static const Registry registry = sandbox.open();
          last.plan = registry.plan(small_gemm, Device::cpu());
          return 0;
        }) == 0);
}

TEST_CASE("list kernels, fork, and run in the child") {
  const Sandbox sandbox;
  const Script& script = sandbox.add_plugin("forked");
  const Registry registry = sandbox.open();
  const std::vector<KernelInfo> kernels = registry.kernels();
  REQUIRE(kernels.size() == 1);
  CHECK(kernels[0].plugin == "forked");
  CHECK(std::string(kernels[0].name) == "fake_kernel");
  CHECK(exit_code_of([&] {
          run(registry.plan(small_gemm, Device::cpu()));
          return script.runs.load();
        }) == 1);
}

TEST_CASE("a tree moved to a path with spaces and accents finds its plugins") {
  const Sandbox sandbox;
  sandbox.add_plugin("moved");
  const fs::path lib = sandbox.folder() / "déjà vu/lib";
  fs::create_directories(lib / "kreg");
  for (const char* file : {"moved.toml", "libmoved.so"}) fs::rename(sandbox.folder() / file, lib / "kreg" / file);
  Dl_info original;
  REQUIRE(dladdr(kreg_version(), &original) != 0);
  fs::copy_file(original.dli_fname, lib / "libkreg.so");

  // By a relative path, and from a folder that the host then leaves.
  const fs::path start = fs::current_path();
  fs::current_path(lib);
  void* core = dlopen("./libkreg.so", RTLD_NOW | RTLD_LOCAL);
  fs::current_path(start);
  REQUIRE(core != nullptr);
  kreg_registry* handle = nullptr;
  REQUIRE(reinterpret_cast<decltype(&kreg_registry_open)>(dlsym(core, "kreg_registry_open"))(nullptr, &handle) == 0);

  const Registry registry(handle);
  CHECK(registry.paths() == std::vector<std::string>{lib / "kreg"});
  CHECK(registry.plan(small_gemm, Device::cpu()).plugin() == "moved");
}

}  // namespace
}  // namespace kreg::test
