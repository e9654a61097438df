// The plugin ABI's compute interface, in C++.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "common/sdk/cost_table.hpp"
#include "common/sdk/error.hpp"

namespace kreg {

// Parts of kreg_plugin::keys, for plugins that serve them whole.
#define KREG_ACTIVATIONS "none,relu,hswish,gelu,gelu_tanh,silu,relu6,leaky_relu,sigmoid,hardsigmoid"
#define KREG_KEYS_EPILOGUE                                                                                          \
  " alpha beta bias_scale out_scale a_zero b_zero c_zero out_zero row_scale col_scale"                              \
  " slope residual_last pre_activation device_scalars activation=" KREG_ACTIVATIONS " derivative=" KREG_ACTIVATIONS \
  " "
#define KREG_KEYS_GEMM_STORAGE                                                                       \
  " m n k batch heads lda ldb ldc ldo a_batch_stride b_batch_stride c_batch_stride out_batch_stride" \
  " a_head_stride b_head_stride c_head_stride out_head_stride "
#define KREG_KEYS_COMPLEX \
  " alpha_imag beta_imag conj_a conj_b planar a_plane_stride b_plane_stride c_plane_stride out_plane_stride "
#define KREG_KEYS_CONV_SHAPE " n c k size filter stride pad pad_end dilation groups mode=cross,convolution "
// Every type that an epilogue reads or writes, complex ones aside.
#define KREG_REAL_TYPES "f16,bf16,tf32,f32,f64,e4m3,e5m2,s8,u8,s4,u4,s32"

class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  virtual void run(const kreg_operands& operands, std::byte* workspace, void* stream) const = 0;
  // For candidates that have a w_format.
  virtual void prepare_weights(const void* /*weights*/, void* /*prepared*/, void* /*stream*/) const {
    throw PluginError(KREG_INTERNAL, "this plan prepares no weights");
  }
};

class Offers {
 public:
  explicit Offers(const kreg_offers& sink) : sink_(sink) {}

  void add(kreg_candidate candidate) {
    candidate.struct_size = sizeof candidate;
    candidate.w_format = w_format_;
    candidate.prepared_bytes = prepared_bytes_;
    sink_.add(sink_.context, &candidate);
    any_ = true;
    built_ += candidate.built != 0 ? 1 : 0;
  }
  // Holds for the candidates that are added from now on.
  void set_weights(int64_t w_format, size_t prepared_bytes) { w_format_ = w_format, prepared_bytes_ = prepared_bytes; }
  // Reported only if nothing was added. Declining is routine, so it neither throws nor allocates.
  void decline(const char* reason) { reason_ = reason; }

  // How many of the candidates so far this build holds.
  [[nodiscard]] int built() const { return built_; }

  [[nodiscard]] kreg_status finish() const {
    if (any_) return KREG_OK;
    host().set_error(reason_);
    return KREG_UNSUPPORTED;
  }

 private:
  const kreg_offers& sink_;
  const char* reason_ = "no kernel serves these types and layouts on this device";
  bool any_ = false;
  int built_ = 0;
  int64_t w_format_ = 0;
  size_t prepared_bytes_ = 0;
};

// Every candidate costs planning time. Kernels that cannot beat those offered so far matter only to a pin, or where the
// build lacks the others. The first `built_before` built offers do not count.
inline bool needs_fallbacks(const kreg_problem& problem, const Offers& offers, int built_before = 0) {
  return problem.kernel != nullptr || offers.built() == built_before;
}

// Family has these static functions:
//   const kreg_kernel_info* kernel_at(size_t);
//   void offer(const kreg_problem&, const kreg_device&, Offers&);
//   std::unique_ptr<Plan> plan(const kreg_problem&, const kreg_device&, const kreg_candidate&);
//   std::string describe(const kreg_candidate&);   (optional)
template <class Family>
inline constexpr kreg_compute_interface compute_interface{
    .struct_size = sizeof(kreg_compute_interface),
    .kernel_at = Family::kernel_at,
    .offer =
        [](const kreg_problem* problem, const kreg_device* device, const kreg_offers* sink) {
          return guarded([&] {
            Offers offers(*sink);
            Family::offer(*problem, *device, offers);
            return offers.finish();
          });
        },
    .plan =
        [](const kreg_problem* problem, const kreg_device* device, const kreg_candidate* candidate, void** plan) {
          return guarded([&] {
            *plan = std::unique_ptr<Plan>(Family::plan(*problem, *device, *candidate)).release();
            return KREG_OK;
          });
        },
    .run =
        [](const void* plan, const kreg_operands* operands, void* workspace, void* stream) {
          return guarded([&] {
            static_cast<const Plan*>(plan)->run(*operands, static_cast<std::byte*>(workspace), stream);
            return KREG_OK;
          });
        },
    .destroy = [](void* plan) { delete static_cast<Plan*>(plan); },
    .describe =
        [](const kreg_candidate* candidate, char* text, size_t capacity) {
          guarded([&] {
            std::string words;
            if constexpr (requires { Family::describe(*candidate); }) words = Family::describe(*candidate);
            std::snprintf(text, capacity, "%s", words.c_str());
            return KREG_OK;
          });
        },
    .prepare_weights =
        [](const void* plan, const void* weights, void* prepared, void* stream) {
          return guarded([&] {
            static_cast<const Plan*>(plan)->prepare_weights(weights, prepared, stream);
            return KREG_OK;
          });
        },
    .cost_names = cost_names,
    .cost_values = built_in_costs,
    .use_costs = use_costs,
};

// The body of kreg_plugin_entry. Family also has the constants `name` and `keys`.
template <class Family>
const kreg_plugin* compute_plugin(const kreg_host* host) {
  static constexpr kreg_plugin plugin{.struct_size = sizeof(kreg_plugin),
                                      .abi = KREG_PLUGIN_ABI,
                                      .name = Family::name,
                                      .keys = Family::keys,
                                      .compute = &compute_interface<Family>};
  set_host(host);
  return &plugin;
}

}  // namespace kreg
