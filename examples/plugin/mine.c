/* A whole plugin, built apart from kreg: products of packed row-major f32 matrices on the CPU. */
#include <kreg/plugin.h>
#include <stdlib.h>

typedef struct shape {
  int64_t m, n, k;
} shape;

static const kreg_host* core;

static const kreg_kernel_info kernel = {.struct_size = sizeof kernel,
                                        .name = "mine_f32",
                                        .serves = "op=gemm type=f32",
                                        .tile = {1, 1, 1},
                                        .device_kind = KREG_DEVICE_CPU,
                                        .built = 1};

static const kreg_kernel_info* kernel_at(size_t index) { return index == 0 ? &kernel : NULL; }

/* The core has already declined every problem that goes beyond the keys declared below. */
static kreg_status offer(const kreg_problem* problem, const kreg_device* device, const kreg_offers* offers) {
  (void)device;
  const double products = (double)problem->m * (double)problem->n * (double)problem->k;
  const kreg_candidate candidate = {
      .struct_size = sizeof candidate, .kernel = kernel.name, .estimated_us = 1e-3 * products, .built = 1};
  offers->add(offers->context, &candidate);
  return KREG_OK;
}

static kreg_status plan(const kreg_problem* problem, const kreg_device* device, const kreg_candidate* chosen,
                        void** state) {
  (void)device;
  (void)chosen;
  shape* planned = malloc(sizeof *planned);
  if (planned == NULL) {
    core->set_error("no memory for a plan");
    return KREG_OUT_OF_MEMORY;
  }
  *planned = (shape){problem->m, problem->n, problem->k};
  *state = planned;
  return KREG_OK;
}

static kreg_status run(const void* state, const kreg_operands* operands, void* workspace, void* stream) {
  (void)workspace;
  (void)stream;
  const shape size = *(const shape*)state;
  const float* a = operands->a;
  const float* b = operands->b;
  float* out = operands->out;
  for (int64_t row = 0; row < size.m; ++row) {
    for (int64_t column = 0; column < size.n; ++column) {
      float sum = 0;
      for (int64_t i = 0; i < size.k; ++i) sum += a[row * size.k + i] * b[i * size.n + column];
      out[row * size.n + column] = sum;
    }
  }
  return KREG_OK;
}

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) {
  static const kreg_compute_interface compute = {
      .struct_size = sizeof compute, .kernel_at = kernel_at, .offer = offer, .plan = plan, .run = run, .destroy = free};
  static const kreg_plugin plugin = {.struct_size = sizeof plugin,
                                     .abi = KREG_PLUGIN_ABI,
                                     .name = "mine",
                                     .keys = "op=gemm type=f32 m n k",
                                     .compute = &compute};
  core = host;
  return &plugin;
}
