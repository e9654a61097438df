// A plugin for testing the tests: row-major products and a convolution on the CPU, each kernel named after its one
// flaw.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "common/sdk/compute.hpp"
#include "flawed_conv.hpp"
#include "harness/numbers.hpp"

namespace kreg {
namespace {

using harness::Format;
using harness::format_of;

enum Flaw {
  none,
  tensor_core,  // no flaw either: it sums as loosely as the hardware may
  one_element,
  unwritten,
  past_end,
  before_start,
  into_gap,
  reads_gap,
  writes_input,
  clean_workspace,
  past_workspace,
  drops_term,
  doubles_term,
  short_inputs,
  truncates,
  ties_away,
  unrepeatable,
  planned_scalars,
  ignores_out_scale,
  wide_alignment,
  not_in_place,
  pads_k,
  loses_nan,
  flips_infinity,
  cuts_tf32,
  cuts_nan_payload,
  ignores_c_type,
  ignores_c_zero,
  packs_batches,
  mistakes_silu,
  trusts_ends,
  fills_last_rows,
  bad_variant,
  picky,
  refuses_to_run,
  hangs,
  flaw_count
};

constexpr std::array<const char*, flaw_count> names{"flawless",          "flawless_tensor_core",
                                                    "one_element",       "unwritten",
                                                    "past_end",          "before_start",
                                                    "into_gap",          "reads_gap",
                                                    "writes_input",      "clean_workspace",
                                                    "past_workspace",    "drops_term",
                                                    "doubles_term",      "short_inputs",
                                                    "truncates",         "ties_away",
                                                    "unrepeatable",      "planned_scalars",
                                                    "ignores_out_scale", "wide_alignment",
                                                    "not_in_place",      "pads_k",
                                                    "loses_nan",         "flips_infinity",
                                                    "cuts_tf32",         "cuts_nan_payload",
                                                    "ignores_c_type",    "ignores_c_zero",
                                                    "packs_batches",     "mistakes_silu",
                                                    "trusts_ends",       "fills_last_rows",
                                                    "bad_variant",       "picky",
                                                    "refuses_to_run",    "hangs"};
constexpr std::array<const char*, 3> conv_names{"conv_flawless", "conv_multiplies_padding", "conv_prepares_short"};
constexpr size_t workspace_bytes = 48;

double toward_zero(double value, double step) { return std::trunc(value / step) * step; }

class Product final : public Plan {
 public:
  Product(const kreg_problem& problem, Flaw flaw) : p_(problem), flaw_(flaw), out_(format_of(problem.out_type)) {}

  void run(const kreg_operands& operands, std::byte* workspace, void* /*stream*/) const override {
    if (flaw_ == refuses_to_run) throw PluginError(KREG_DEVICE_ERROR, "not today");
    while (flaw_ == hangs) std::this_thread::sleep_for(std::chrono::seconds(1));
    if (flaw_ == wide_alignment && reinterpret_cast<uintptr_t>(operands.out) % (2 * size_t(p_.align)) != 0) return;

    auto* out = static_cast<std::byte*>(operands.out);
    const bool dirty =
        std::any_of(workspace, workspace + workspace_bytes, [](std::byte b) { return b != std::byte{}; });
    std::fill_n(workspace, workspace_bytes + (flaw_ == past_workspace ? 1 : 0), std::byte{});
    const int64_t count = p_.batch * p_.heads * p_.m * p_.n;
    for (int64_t index = 0; index < count; ++index) {
      if (p_.ragged == KREG_RAGGED_M && !is_routed(operands.ends, index / p_.n / p_.m, index / p_.n % p_.m)) continue;
      const Place at = place_of(index);
      const bool last = index == count - 1;
      if (last && flaw_ == unwritten) continue;
      if (flaw_ == not_in_place) out_.store(out, at.out, 0);
      double value = finish(operands, sum(operands, at), at.c);
      if ((last && flaw_ == one_element) || (dirty && flaw_ == clean_workspace)) value += 1;
      if (flaw_ == flips_infinity && std::isinf(value)) value = -value;
      out_.store(out, at.out, out_.encode(out_.bits == 8 ? std::clamp(value, out_.lowest, out_.highest) : value));
    }
    stray(operands, out);
  }

 private:
  // Of one output: where its row of A, its column of B, its C and itself lie.
  struct Place {
    int64_t a, b, c, out;
  };

  [[nodiscard]] bool is_routed(const int32_t* ends, int64_t expert, int64_t row) const {
    const int64_t before = flaw_ == trusts_ends ? std::max<int64_t>(expert - 1, 0) : 0;
    const int32_t begin = expert == 0 ? 0 : *std::max_element(ends + before, ends + expert);
    return row >= begin && (row < ends[expert] || (flaw_ == fills_last_rows && expert == p_.batch - 1));
  }

  [[nodiscard]] Place place_of(int64_t index) const {
    const int64_t j = index % p_.n;
    const int64_t i = index / p_.n % p_.m;
    const int64_t head = index / p_.n / p_.m % p_.heads;
    const int64_t batch = index / p_.n / p_.m / p_.heads;
    const int64_t packed = p_.heads * p_.m * p_.ldo;
    const int64_t out_batch_stride =
        flaw_ == packs_batches ? std::min(p_.out_batch_stride, packed) : p_.out_batch_stride;
    return {batch * p_.a_batch_stride + head * p_.a_head_stride + i * p_.lda,
            batch * p_.b_batch_stride + head * p_.b_head_stride + j,
            batch * p_.c_batch_stride + head * p_.c_head_stride + i * p_.ldc + j,
            batch * out_batch_stride + head * p_.out_head_stride + i * p_.ldo + j};
  }

  [[nodiscard]] double read(const void* memory, kreg_type type, int64_t index) const {
    constexpr uint64_t below_tf32 = 0x1fff;
    const Format& format = format_of(type);
    uint64_t code = format.load(static_cast<const std::byte*>(memory), index);
    if (type == KREG_TYPE_TF32 && flaw_ == cuts_nan_payload) code += below_tf32 / 2;
    if (type == KREG_TYPE_TF32 &&
        (flaw_ == cuts_nan_payload || (flaw_ == cuts_tf32 && !std::isnan(format.decode(code)))))
      code &= ~below_tf32;
    const bool rounds = flaw_ == short_inputs || flaw_ == tensor_core;
    return rounds ? format_of(KREG_TYPE_TF32).round(format.decode(code)) : format.decode(code);
  }

  [[nodiscard]] double sum(const kreg_operands& operands, const Place& at) const {
    if (operands.a == nullptr) return 0;
    std::vector<double> terms(p_.k);
    for (int64_t l = 0; l < p_.k; ++l) {
      terms[l] = read(operands.a, p_.type, at.a + l) * read(operands.b, p_.b_type, at.b + l * p_.ldb);
    }
    if (flaw_ == drops_term) terms.back() = 0;
    if (flaw_ == doubles_term) terms.front() *= 2;
    if (flaw_ == reads_gap) terms.push_back(0 * read(operands.a, p_.type, at.a + p_.k));
    if (flaw_ == pads_k && p_.k > 0) terms.push_back(0 * read(operands.a, p_.type, at.a + p_.k - 1));
    static std::atomic<int64_t> calls = 0;
    if (flaw_ == unrepeatable) std::rotate(terms.begin(), terms.begin() + calls++ * 7 % 11 % p_.k, terms.end());

    if (flaw_ == tensor_core && std::isfinite(std::accumulate(terms.begin(), terms.end(), 0.0)))
      return truncating_sum(terms);
    const Format& accumulator = format_of(p_.acc_type);
    double total = 0;
    for (const double term : terms) total = accumulator.round(total + term);
    return total;
  }

  // Each instruction aligns its terms and the sum to the largest, and cuts off the rest. fp8 is promoted now and then.
  [[nodiscard]] double truncating_sum(const std::vector<double>& terms) const {
    const bool fp8 = p_.type == KREG_TYPE_E4M3;
    const Format kept{32, fp8 ? 14 : 24, 127, -INFINITY, INFINITY};
    const size_t per_instruction = fp8 ? 32 : 8;
    float promoted = 0;
    double total = 0;
    for (size_t first = 0; first < terms.size(); first += per_instruction) {
      const size_t end = std::min(first + per_instruction, terms.size());
      double step = kept.step(total);
      for (size_t l = first; l < end; ++l) step = std::max(step, kept.step(terms[l]));
      total = toward_zero(total, step);
      for (size_t l = first; l < end; ++l) total += toward_zero(terms[l], step);
      total = toward_zero(total, kept.step(total));
      if (fp8 && p_.fast_accum == 0 && end % 128 == 0) promoted += static_cast<float>(std::exchange(total, 0));
    }
    return promoted + total;
  }

  [[nodiscard]] double finish(const kreg_operands& operands, double sum, int64_t c_index) const {
    const kreg_scalars& scalars = *operands.scalars;
    const auto* c = static_cast<const std::byte*>(operands.c);
    const bool as_output = flaw_ == ignores_c_type && kreg_type_bits(p_.c_type) == kreg_type_bits(p_.out_type);
    const double c_zero = flaw_ == ignores_c_zero ? 0 : scalars.c_zero;
    const double residual = c == nullptr ? 0 : format_of(as_output ? p_.out_type : p_.c_type).read(c, c_index) - c_zero;
    const double alpha = flaw_ == planned_scalars ? p_.alpha : scalars.alpha;
    if (p_.out_type == KREG_TYPE_S32) return activate(alpha * sum + scalars.beta * residual) * scalars.out_scale;

    const auto f32 = [](double value) { return static_cast<float>(value); };
    const float out_scale = flaw_ == ignores_out_scale ? 1 : f32(scalars.out_scale);
    const double value = f32(activate(f32(alpha) * f32(sum) + f32(scalars.beta) * f32(residual))) * out_scale;
    if (!std::isfinite(value)) return value;
    if (flaw_ == truncates) return toward_zero(value, out_.step(value));
    return flaw_ == ties_away ? std::round(value / out_.step(value)) * out_.step(value) : value;
  }

  [[nodiscard]] double activate(double v) const {
    if (p_.activation == KREG_ACTIVATION_RELU) return flaw_ == loses_nan ? std::fmax(v, 0) : std::max(v, 0.0);
    if (p_.activation != KREG_ACTIVATION_SILU) return v;
    return flaw_ == mistakes_silu ? v * std::clamp(v + 3, 0.0, 6.0) / 6 : v / (1 + std::exp(-v));
  }

  void stray(const kreg_operands& operands, std::byte* out) const {
    if (flaw_ == past_end) out_.store(out, (p_.m - 1) * p_.ldo + p_.n, 0);
    if (flaw_ == before_start) out[-1] = std::byte{};
    if (flaw_ == into_gap && p_.ldo > p_.n) out_.store(out, p_.n, 0);
    if (flaw_ == writes_input && operands.b != nullptr)
      const_cast<std::byte*>(static_cast<const std::byte*>(operands.b))[-1] = {};
  }

  kreg_problem p_;
  Flaw flaw_;
  const Format& out_;
};

struct Family {
  static constexpr const char* name = "flawed";
  static constexpr const char* keys =
      "op=gemm,conv c size filter pad pad_end w_format alpha beta c_zero out_scale activation=none,relu,silu align "
      "fast_accum ragged=none,m"
      " acc_type=f16,f32,s32 type=f16,bf16,tf32,f32,e4m3,s8 b_type=f16,bf16,tf32,f32,e4m3,s8"
      " out_type=" KREG_REAL_TYPES " c_type=" KREG_REAL_TYPES KREG_KEYS_GEMM_STORAGE;

  static const kreg_kernel_info* kernel_at(size_t index) {
    static const auto kernels = [] {
      std::array<kreg_kernel_info, flaw_count + conv_names.size()> table{};
      for (size_t i = 0; i < table.size(); ++i) {
        const char* name = i < flaw_count ? names[i] : conv_names[i - flaw_count];
        const char* product = i == cuts_tf32 || i == cuts_nan_payload ? "op=gemm type=tf32" : "op=gemm type=f16";
        table[i] = {sizeof(kreg_kernel_info),
                    name,
                    i < flaw_count ? product : "op=conv type=f32",
                    {8, 8, 8},
                    KREG_DEVICE_CPU,
                    0,
                    0,
                    1};
      }
      return table;
    }();
    return index < kernels.size() ? &kernels[index] : nullptr;
  }

  static void offer_convolutions(const kreg_problem& p, Offers& offers) {
    const bool bare = p.alpha == 1 && p.beta == 0 && p.out_scale == 1 && p.activation == KREG_ACTIVATION_NONE;
    if (!bare || p.axes != 2 || p.type != KREG_TYPE_F32 || p.out_type != KREG_TYPE_F32) return;
    offers.set_weights(1, Convolution::weights(p) * sizeof(float));
    for (const char* kernel : conv_names) offers.add({.kernel = kernel, .estimated_us = 1, .built = 1});
  }

  static void offer(const kreg_problem& problem, const kreg_device& /*device*/, Offers& offers) {
    if (problem.op == KREG_OP_CONV) return offer_convolutions(problem, offers);
    for (size_t flaw = 0; flaw < flaw_count; ++flaw) {
      if (flaw == picky && problem.k != 1) continue;
      for (int64_t variant = 0; variant < (flaw == bad_variant ? 2 : 1); ++variant) {
        kreg_candidate candidate{};
        candidate.kernel = names[flaw];
        candidate.variant = variant;
        candidate.workspace_bytes = workspace_bytes;
        candidate.estimated_us = static_cast<double>(1 + flaw + variant);
        candidate.built = 1;
        offers.add(candidate);
      }
    }
  }

  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& /*device*/,
                                    const kreg_candidate& candidate) {
    const auto index_in = [&](const auto& list) {
      return std::find(list.begin(), list.end(), std::string_view(candidate.kernel)) - list.begin();
    };
    if (problem.op == KREG_OP_CONV)
      return std::make_unique<Convolution>(problem, static_cast<ConvFlaw>(index_in(conv_names)));
    const auto flaw = static_cast<Flaw>(index_in(names));
    return std::make_unique<Product>(problem, flaw == bad_variant && candidate.variant == 1 ? one_element : flaw);
  }
};

}  // namespace
}  // namespace kreg

const kreg_plugin* kreg_plugin_entry(const kreg_host* host) { return kreg::compute_plugin<kreg::Family>(host); }
