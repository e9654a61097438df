#include "harness/cuda_driver.hpp"
#include "harness/machine.hpp"

namespace kreg::harness {
namespace {

using cuda::driver;
using Owned = std::shared_ptr<void>;

// In `increment`, each thread adds 1 to its own float. In `read`, each reads 16 bytes. The driver compiles them, so
// that the harness needs no Toolkit.
constexpr unsigned increment_threads = 32, read_threads = 1024;
constexpr const char* kernels_ptx = R"(
.version 6.3
.target sm_75
.address_size 64

.visible .entry increment(.param .u64 values) {
  .reg .u32 %thread;
  .reg .u64 %address;
  .reg .f32 %value;
  ld.param.u64 %address, [values];
  cvta.to.global.u64 %address, %address;
  mov.u32 %thread, %tid.x;
  mad.wide.u32 %address, %thread, 4, %address;
  ld.global.f32 %value, [%address];
  add.f32 %value, %value, 0f3F800000;
  st.global.f32 [%address], %value;
  ret;
}

.visible .entry read(.param .u64 values) {
  .reg .u32 %thread, %block;
  .reg .u64 %address, %low, %high;
  ld.param.u64 %address, [values];
  cvta.to.global.u64 %address, %address;
  mov.u32 %thread, %tid.x;
  mov.u32 %block, %ctaid.x;
  mad.lo.u32 %thread, %block, 1024, %thread;
  mad.wide.u32 %address, %thread, 16, %address;
  ld.volatile.global.v2.u64 {%low, %high}, [%address];
  ret;
}
)";

Owned own(cuda::Handle handle, cuda::Function<cuda::Handle> release) {
  return {handle, [release](cuda::Handle held) { release.unchecked(held); }};
}

class CudaMachine final : public Machine {
 public:
  // The context is never released: plans, and the code that plugins have loaded, may outlive the machine.
  explicit CudaMachine(int ordinal) {
    int device = 0;
    cuda::Handle context = nullptr;
    cuda::Handle stream = nullptr;
    driver().init(0);
    driver().device_get(&device, ordinal);
    driver().retain_primary_context(&context, device);
    driver().set_context(context);
    // Work that a plugin puts on the default stream by mistake then races, and shows.
    driver().create_stream(&stream, cuda::stream_non_blocking);
    stream_ = own(stream, driver().destroy_stream);
  }

  Memory allocate(Side side, size_t bytes) override {
    const bool host = side == Side::host;
    void* memory = nullptr;
    (host ? driver().allocate_host : driver().allocate)(&memory, bytes);
    return std::static_pointer_cast<std::byte>(own(memory, host ? driver().free_host : driver().free));
  }
  [[nodiscard]] void* stream() const override { return stream_.get(); }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    if (bytes != 0) driver().copy(to, from, bytes, stream());
  }
  void fill(std::byte* to, std::byte value, size_t bytes) override {
    if (bytes != 0) driver().fill(to, static_cast<unsigned char>(value), bytes, stream());
  }
  void synchronize() override { driver().synchronize_stream(stream()); }

  Work record(const Work& work) override {
    const Owned graph = capture(work);
    cuda::Handle handle = nullptr;
    driver().instantiate(&handle, graph.get(), 0);
    const Owned executable = own(handle, driver().destroy_executable);
    driver().upload_graph(handle, stream());
    return [this, executable] { driver().launch_graph(executable.get(), stream()); };
  }

  Work foreign_kernel() override { return launch_of("increment", 1, increment_threads, sizeof(float)); }
  Work cache_flush(size_t bytes) override {
    constexpr size_t thread_bytes = 16;
    return launch_of("read", bytes / (read_threads * thread_bytes) + 1, read_threads, thread_bytes);
  }

  // Everything is enqueued before the first wait, so that the GPU never idles between items.
  std::vector<double> time(std::span<const Work> items) override {
    while (events_.size() <= items.size()) {
      cuda::Handle event = nullptr;
      driver().create_event(&event, 0);
      events_.push_back(own(event, driver().destroy_event));
    }
    driver().record_event(events_[0].get(), stream());
    for (size_t i = 0; i < items.size(); ++i) {
      items[i]();
      driver().record_event(events_[i + 1].get(), stream());
    }
    synchronize();

    std::vector<double> times;
    for (size_t i = 0; i < items.size(); ++i) {
      float ms = 0;
      driver().elapsed_ms(&ms, events_[i].get(), events_[i + 1].get());
      times.push_back(1e3 * ms);
    }
    return times;
  }

 private:
  // On memory of its own, which starts as zeros.
  Work launch_of(const char* name, size_t blocks, unsigned threads, size_t thread_bytes) {
    cuda::Handle handle = nullptr;
    cuda::Handle kernel = nullptr;
    driver().load_module(&handle, kernels_ptx);
    const Owned code = own(handle, driver().unload_module);
    driver().find_kernel(&kernel, handle, name);
    const Memory values = allocate(Side::device, blocks * threads * thread_bytes);
    fill(values.get(), std::byte{0}, blocks * threads * thread_bytes);
    return [this, code, kernel, values, blocks, threads] {
      void* address = values.get();
      void* parameter = &address;
      driver().launch(kernel, static_cast<unsigned>(blocks), 1, 1, threads, 1, 1, 0, stream(), &parameter, nullptr);
    };
  }

  // The strictest mode, which refuses an allocation or a wait inside `work`.
  Owned capture(const Work& work) {
    cuda::Handle graph = nullptr;
    driver().begin_capture(stream(), cuda::capture_mode_global);
    try {
      work();
    } catch (...) {
      if (driver().end_capture.unchecked(stream(), &graph) == cuda::success) driver().destroy_graph.unchecked(graph);
      throw;
    }
    driver().end_capture(stream(), &graph);
    return own(graph, driver().destroy_graph);
  }

  Owned stream_;
  std::vector<Owned> events_;
};

}  // namespace

std::unique_ptr<Machine> open_cuda_machine(int ordinal) { return std::make_unique<CudaMachine>(ordinal); }

}  // namespace kreg::harness
