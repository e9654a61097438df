// Four processes sum their arrays. Built with WITH_CUDA they use the machine's GPUs in turn, and else host memory.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <kreg/communicator.hpp>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

constexpr int ranks = 4;
constexpr int64_t elements = 1 << 20;
constexpr int exit_skipped = 77;

#ifdef WITH_CUDA
void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::optional<kreg::Device> device_of(int rank) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) return std::nullopt;
  check_cuda(cudaSetDevice(rank % gpus));
  return kreg::Device::cuda(rank % gpus);
}

void sum(const kreg::Communicator& communicator, std::vector<float>& values) {
  const size_t bytes = values.size() * sizeof(float);
  void* buffer = nullptr;
  check_cuda(cudaMalloc(&buffer, bytes));
  communicator.register_buffer(buffer, bytes);  // optional: it spares a copy
  check_cuda(cudaMemcpy(buffer, values.data(), bytes, cudaMemcpyHostToDevice));
  communicator.all_reduce({.type = KREG_TYPE_F32, .elements = elements, .send = buffer, .recv = buffer});
  check_cuda(cudaMemcpy(values.data(), buffer, bytes, cudaMemcpyDeviceToHost));
  communicator.deregister_buffer(buffer);
  check_cuda(cudaFree(buffer));
}
#else
std::optional<kreg::Device> device_of(int /*rank*/) { return kreg::Device::cpu(); }

void sum(const kreg::Communicator& communicator, std::vector<float>& values) {
  communicator.all_reduce({.type = KREG_TYPE_F32, .elements = elements, .send = values.data(), .recv = values.data()});
}
#endif

// The id is plain bytes, so any channel can carry it: here a pipe, elsewhere a file or MPI.
kreg::CommunicatorId share_id(const kreg::Registry& registry, const kreg::Device& device, int rank, int pipe_end) {
  kreg::CommunicatorId id{};
  if (rank == 0) {
    id = kreg::Communicator::make_id(registry, device);
    for (int peer = 1; peer < ranks; ++peer) {
      if (write(pipe_end, &id, sizeof id) != sizeof id) throw std::runtime_error("cannot send the id");
    }
  } else if (read(pipe_end, &id, sizeof id) != sizeof id) {
    throw std::runtime_error("got no id");
  }
  return id;
}

int run_rank(int rank, int pipe_end) try {
  const std::optional<kreg::Device> device = device_of(rank);
  if (!device) return exit_skipped;
  const kreg::Registry registry = kreg::Registry::open();
  const kreg::CommunicatorId id = share_id(registry, *device, rank, pipe_end);
  const kreg::Communicator communicator = kreg::Communicator::create(registry, id, rank, ranks, *device);

  std::vector<float> values(elements, static_cast<float>(rank + 1));
  sum(communicator, values);
  communicator.check_status();  // a timeout or a disagreement shows here

  const bool right = std::count(values.begin(), values.end(), 1 + 2 + 3 + 4) == elements;
  std::printf("rank %d of %d, on %s: %s\n", rank, ranks, device->name, right ? "right" : "WRONG");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
  return 1;
}

}  // namespace

// Forks before anything starts CUDA, which a child could not inherit.
int main() {
  int ends[2];
  if (pipe(ends) != 0) return 1;
  for (int rank = 1; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    close(ends[1]);
    return run_rank(rank, ends[0]);
  }
  int result = run_rank(0, ends[1]);
  close(ends[1]);
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0 && result == 0) result = 1;
  }
  return result;
}
