#include "src/problem/keys.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace kreg::core {
namespace {

using Kind = Key::Kind;
using Role = Key::Role;
using Names = std::span<const std::string_view>;

template <class... Words>
constexpr auto names(Words... words) {
  return std::array{std::string_view(words)...};
}

constexpr auto op_names =
    names("gemm", "conv", "dwconv", "all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "sendrecv");
constexpr auto pass_names = names("fprop", "dgrad", "wgrad");
constexpr auto type_names = names("none", "f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2", "cf16", "cf32", "cf64",
                                  "s8", "u8", "s4", "u4", "b1", "s32", "u32", "s64", "u64");
constexpr auto layout_names =
    names("none", "row", "col", "row32", "col32", "row64", "col64", "nchw", "nhwc", "nchw4", "nchw32", "nchw64");
constexpr auto activation_names = names("none", "relu", "hswish", "gelu", "gelu_tanh", "silu");
constexpr auto mode_names = names("cross", "convolution");
constexpr auto bit_op_names = names("xor", "and");
constexpr auto split_mode_names = names("parallel", "serial");
constexpr auto reduction_names = names("sum", "prod", "min", "max", "avg", "premulsum");

struct LayoutAlias {
  std::string_view name;
  kreg_layout layout;
  int axes;
};
constexpr std::array<LayoutAlias, 4> layout_aliases{{{"ncw", KREG_LAYOUT_NCHW, 1},
                                                     {"ncdhw", KREG_LAYOUT_NCHW, 3},
                                                     {"nwc", KREG_LAYOUT_NHWC, 1},
                                                     {"ndhwc", KREG_LAYOUT_NHWC, 3}}};

constexpr ValueSet gemm = set_of(KREG_OP_GEMM);
constexpr ValueSet products = gemm | convolutions;
constexpr ValueSet every_op = ~ValueSet{0};

struct Field {
  std::string_view name;
  size_t offset;
};

constexpr Key plain(Field field, Kind kind, ValueSet ops, int64_t min = 0, int64_t max = INT64_MAX) {
  return {.name = field.name, .offset = field.offset, .kind = kind, .ops = ops, .min = min, .max = max};
}
constexpr Key integer(Field field, ValueSet ops, int64_t min = 0) { return plain(field, Kind::int64, ops, min); }
constexpr Key spatial(Field field, int64_t min, int64_t max = INT64_MAX) {
  return plain(field, Kind::spatial, convolutions, min, max);
}
constexpr Key flag(Field field, ValueSet ops) { return plain(field, Kind::flag, ops, 0, 1); }
constexpr Key scalar(Field field) { return plain(field, Kind::real, products); }
constexpr Key zero_point(Field field) { return plain(field, Kind::int32, products, INT32_MIN, INT32_MAX); }

constexpr Key choice(Field field, ValueSet ops, Names value_names, ValueSet values = ~ValueSet{0}) {
  Key key = plain(field, Kind::choice, ops);
  key.value_names = value_names;
  key.values = values & ((ValueSet{1} << value_names.size()) - 1);
  return key;
}
constexpr Key in_conv(std::string_view name, Key key) {
  key.conv_name = name;
  return key;
}
constexpr Key with_role(Role role, Key key) {
  key.role = role;
  return key;
}

// clang-format off
#define FIELD(name) Field{#name, offsetof(kreg_problem, name)}
// clang-format on

// A key's default is that of its field in problem.h.
constexpr std::array table{
    choice(FIELD(op), every_op, op_names),
    choice(FIELD(pass), convolutions, pass_names),
    choice(FIELD(type), every_op, type_names, ~set_of(KREG_TYPE_NONE)),
    in_conv("w_type", choice(FIELD(b_type), products, type_names)),
    choice(FIELD(out_type), products, type_names),
    choice(FIELD(c_type), products, type_names),
    choice(FIELD(acc_type), products, type_names),
    flag(FIELD(fast_accum), products),

    integer(FIELD(m), gemm),
    integer(FIELD(n), products),
    integer(FIELD(c), convolutions),
    integer(FIELD(k), products),
    integer(FIELD(batch), gemm),
    integer(FIELD(heads), gemm),

    with_role(Role::hidden, plain(FIELD(axes), Kind::int32, convolutions, 1, KREG_MAX_AXES)),
    spatial(FIELD(size), 1),
    spatial(FIELD(filter), 1),
    spatial(FIELD(stride), 1, INT32_MAX),
    spatial(FIELD(pad), 0, INT32_MAX),
    spatial(FIELD(pad_end), 0, INT32_MAX),
    spatial(FIELD(dilation), 1, INT32_MAX),
    integer(FIELD(groups), convolutions, 1),
    integer(FIELD(multiplier), set_of(KREG_OP_DWCONV), 1),
    choice(FIELD(mode), convolutions, mode_names),
    integer(FIELD(w_format), convolutions),

    choice(FIELD(a_layout), gemm, layout_names, matrix_layouts),
    choice(FIELD(b_layout), gemm, layout_names, matrix_layouts),
    choice(FIELD(layout), convolutions, layout_names, tensor_layouts),
    choice(FIELD(out_layout), products, layout_names),

    integer(FIELD(lda), gemm),
    integer(FIELD(ldb), gemm),
    integer(FIELD(ldc), gemm),
    integer(FIELD(ldo), gemm),
    integer(FIELD(a_batch_stride), gemm),
    integer(FIELD(b_batch_stride), gemm),
    integer(FIELD(c_batch_stride), gemm),
    integer(FIELD(out_batch_stride), gemm),
    integer(FIELD(a_head_stride), gemm),
    integer(FIELD(b_head_stride), gemm),
    integer(FIELD(c_head_stride), gemm),
    integer(FIELD(out_head_stride), gemm),
    flag(FIELD(planar), gemm),
    integer(FIELD(a_plane_stride), gemm),
    integer(FIELD(b_plane_stride), gemm),
    integer(FIELD(c_plane_stride), gemm),
    integer(FIELD(out_plane_stride), gemm),
    flag(FIELD(conj_a), gemm),
    flag(FIELD(conj_b), gemm),
    choice(FIELD(bit_op), gemm, bit_op_names),

    scalar(FIELD(alpha)),
    scalar(FIELD(alpha_imag)),
    scalar(FIELD(beta)),
    scalar(FIELD(beta_imag)),
    choice(FIELD(bias), products, type_names),
    scalar(FIELD(bias_scale)),
    scalar(FIELD(out_scale)),
    in_conv("in_zero", zero_point(FIELD(a_zero))),
    in_conv("w_zero", zero_point(FIELD(b_zero))),
    zero_point(FIELD(c_zero)),
    zero_point(FIELD(out_zero)),
    choice(FIELD(activation), products, activation_names),
    flag(FIELD(row_scale), products),
    flag(FIELD(col_scale), products),
    flag(FIELD(mask), gemm),
    flag(FIELD(column_sums), gemm),

    plain(FIELD(ranks), Kind::int64, collectives, 1, INT32_MAX),
    integer(FIELD(elements), collectives),
    integer(FIELD(root), set_of(KREG_OP_REDUCE, KREG_OP_BROADCAST)),
    choice(FIELD(reduction), reductions, reduction_names),
    plain(FIELD(scalar), Kind::real, reductions),
    flag(FIELD(in_place), collectives & ~set_of(KREG_OP_SENDRECV)),

    integer(FIELD(split_k), gemm, 1),
    choice(FIELD(split_mode), gemm, split_mode_names),
    with_role(Role::steering, plain(FIELD(align), Kind::int32, every_op, 1, 4096)),
    with_role(Role::steering, integer(FIELD(max_workspace), every_op)),
    with_role(Role::steering, plain(FIELD(plugin), Kind::text, every_op)),
    with_role(Role::steering, plain(FIELD(kernel), Kind::text, every_op)),
    with_role(Role::steering, integer(FIELD(variant), every_op)),
};
static_assert(table.size() <= KeySet().size());

#undef FIELD

bool is_layout(const Key& key) { return key.value_names.data() == layout_names.data(); }

std::string_view text_of(const Key& key, const kreg_problem& problem) {
  const char* text = key.get<const char*>(problem);
  return text != nullptr ? text : "";
}

[[gnu::always_inline]] inline bool same(const Key& key, const kreg_problem& left, const kreg_problem& right) {
  using Axes = std::array<int64_t, KREG_MAX_AXES>;
  switch (key.kind) {
    case Kind::int64: return key.get<int64_t>(left) == key.get<int64_t>(right);
    case Kind::real: return key.get<double>(left) == key.get<double>(right);
    case Kind::spatial: return key.get<Axes>(left) == key.get<Axes>(right);
    case Kind::text: return text_of(key, left) == text_of(key, right);
    default: return key.get<int32_t>(left) == key.get<int32_t>(right);
  }
}

[[gnu::always_inline]] inline uint64_t digest(const Key& key, const kreg_problem& problem) {
  switch (key.kind) {
    case Kind::int64: return key.get<uint64_t>(problem);
    case Kind::real: return std::bit_cast<uint64_t>(key.get<double>(problem) + 0.0);  // the sum makes -0 into 0
    case Kind::spatial:
      return key.get<uint64_t>(problem, 0) ^ std::rotl(key.get<uint64_t>(problem, 1), 21) ^
             std::rotl(key.get<uint64_t>(problem, 2), 42);
    case Kind::text: return std::hash<std::string_view>()(text_of(key, problem));
    default: return key.get<uint32_t>(problem);
  }
}

}  // namespace

size_t Key::index() const { return static_cast<size_t>(this - table.data()); }

std::span<const Key> all_keys() { return table; }

const Key* find_key(std::string_view name) {
  for (const Key& key : table) {
    if (name == key.name || (name == key.conv_name && !name.empty())) return &key;
  }
  return nullptr;
}

std::optional<int32_t> find_value(const Key& choice, std::string_view name) {
  for (size_t value = 0; value < choice.value_names.size(); ++value) {
    if (choice.value_names[value] == name) return static_cast<int32_t>(value);
  }
  for (const LayoutAlias& alias : layout_aliases) {
    if (is_layout(choice) && alias.name == name) return alias.layout;
  }
  return std::nullopt;
}

std::string_view value_name(const Key& choice, int32_t value, int axes) {
  for (const LayoutAlias& alias : layout_aliases) {
    if (is_layout(choice) && alias.layout == value && alias.axes == axes) return alias.name;
  }
  return choice.value_names[value];
}

std::string list_values(const Key& choice, ValueSet values) {
  std::vector<std::string_view> listed;
  for (int32_t value = 0; value < std::ssize(choice.value_names); ++value) {
    if (contains(values, value)) listed.push_back(choice.value_names[value]);
  }
  return join(listed, ", ");
}

std::string_view type_name(kreg_type type) { return type_names.at(type); }
std::string_view op_name(kreg_op op) { return op_names.at(op); }

bool is_pin_name(std::string_view name) {
  constexpr size_t longest = 256;
  const auto is_allowed = [](char letter) { return letter > ' ' && letter <= '~' && letter != ','; };
  return !name.empty() && name.size() <= longest && std::all_of(name.begin(), name.end(), is_allowed);
}

// These two are on the path of every plan. Unrolled, the table folds away and leaves one operation a field.
KeySet differing_keys(const kreg_problem& left, const kreg_problem& right) {
  KeySet differing;
#pragma GCC unroll 128
  for (size_t i = 0; i < table.size(); ++i) {
    if (!same(table[i], left, right)) differing[i] = true;
  }
  return differing;
}

uint64_t hash_keys(const kreg_problem& problem) {
  constexpr uint64_t odd_multiplier = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
#pragma GCC unroll 128
  for (const Key& key : table) hash = (std::rotl(hash, 23) ^ digest(key, problem)) * odd_multiplier;
  return hash;
}

}  // namespace kreg::core
