#include "src/weights/source.hpp"

#include <algorithm>
#include <bit>

#include "src/support/sized_struct.hpp"

namespace kreg::core {
namespace {

// Sizes are multiplied by small factors, and k indexes with 32 bits.
constexpr int64_t largest_size = int64_t{1} << 40;

std::string text_of(const Shape& shape) { return concat("[", join(shape, ", "), "]"); }

Tensor read_tensor(const kreg_tensor& given) {
  const std::string name = &required(given.name, "a tensor's name");
  const int bits = kreg_type_bits(given.type);
  if (bits < 8) fail(KREG_INVALID, name, ": must have a type of a byte or more; pass packed codes as u8");
  if (given.axes < 0 || given.axes > KREG_MAX_TENSOR_AXES) {
    fail(KREG_INVALID, name, ": has ", given.axes, " axes, and may have at most ", KREG_MAX_TENSOR_AXES);
  }
  Tensor tensor{name, static_cast<const uint8_t*>(given.data), given.type, {given.shape, given.shape + given.axes}, 1};
  for (const int64_t size : tensor.shape) {
    if (size < 1 || size > largest_size / tensor.count) tensor.misshapen("from 1 to 2^40 elements");
    tensor.count *= size;
  }
  const auto bytes = static_cast<size_t>(tensor.count * (bits / 8));
  if (given.bytes != bytes) {
    fail(KREG_INVALID, name, ": has ", given.bytes, " bytes, but its type and shape make ", bytes);
  }
  if (given.data == nullptr) fail(KREG_INVALID, name, ": its data is null");
  return tensor;
}

}  // namespace

std::string type_list(ValueSet types) {
  std::string text;
  for (; types != 0; types &= types - 1) {
    if (!text.empty()) text += std::has_single_bit(types) ? " or " : ", ";
    text += type_name(static_cast<kreg_type>(std::countr_zero(types)));
  }
  return text;
}

void Tensor::require_shape(const Shape& wanted) const {
  if (shape != wanted) misshapen("the shape " + text_of(wanted));
}

void Tensor::misshapen(const std::string& wanted) const {
  fail(KREG_INVALID, name, ": must have ", wanted, ", but has the shape ", text_of(shape));
}

Source::Source(const kreg_weights_source& given) : given(given) {
  for (const auto& [name, size] : {std::pair{"n", given.n}, {"k", given.k}, {"group_size", given.group_size}}) {
    if (size < 0 || size > INT32_MAX) fail(KREG_INVALID, name, ": ", size, " is not from 0 to ", INT32_MAX);
  }
  if (!contains(code_types | set_of(KREG_TYPE_NONE), given.b_type))
    fail(KREG_INVALID, "b_type: must be ", type_list(code_types));
  if (!contains(scale_types | set_of(KREG_TYPE_NONE), given.scale_type))
    fail(KREG_INVALID, "scale_type: must be ", type_list(scale_types));
  const kreg_tensor* next = given.tensors;
  for (size_t i = 0; i < given.tensor_count; ++i) {
    Tensor tensor = read_tensor(read_struct(next, "tensors"));
    if (has(tensor.name)) fail(KREG_INVALID, tensor.name, ": is given twice");
    tensors_.push_back(std::move(tensor));
    next = reinterpret_cast<const kreg_tensor*>(reinterpret_cast<const char*>(next) + next->struct_size);
  }
}

bool Source::has(std::string_view name) const { return std::ranges::count(tensors_, name, &Tensor::name) != 0; }

const Tensor* Source::find(std::string_view name, ValueSet types) {
  const auto tensor = std::ranges::find(tensors_, name, &Tensor::name);
  if (tensor == tensors_.end()) return nullptr;
  if (tensor->type == KREG_TYPE_U8 && types == set_of(KREG_TYPE_E8M0)) tensor->type = KREG_TYPE_E8M0;
  if (tensor->type == KREG_TYPE_U8 && types == set_of(KREG_TYPE_E4M3)) tensor->type = KREG_TYPE_E4M3;
  if (!contains(types, tensor->type)) {
    fail(KREG_INVALID, name, ": must be ", type_list(types), ", not ", type_name(tensor->type));
  }
  tensor->taken = true;
  return &*tensor;
}

const Tensor& Source::take(std::string_view name, ValueSet types) {
  if (const Tensor* tensor = find(name, types)) return *tensor;
  std::string names;
  for (const Tensor& tensor : tensors_) names += concat(names.empty() ? "; got " : ", ", tensor.name);
  fail(KREG_INVALID, name, ": ", given.format, " needs a tensor of this name", names);
}

const Tensor& Source::take_matrix(std::string_view name, ValueSet types) {
  const Tensor& tensor = take(name, types);
  if (tensor.shape.size() != 2 && tensor.shape.size() != 3) tensor.misshapen("2 axes, or 3 for a stack of experts");
  stack_.assign(tensor.shape.begin(), tensor.shape.end() - 2);
  return tensor;
}

void Source::pass_over(std::string_view name) { find(name, ~ValueSet{0}); }

void Source::require_all_taken() const {
  for (const Tensor& tensor : tensors_) {
    if (!tensor.taken) fail(KREG_INVALID, tensor.name, ": is no part of these ", given.format, " weights");
  }
}

Shape Source::stacked(Shape inner) const {
  inner.insert(inner.begin(), stack_.begin(), stack_.end());
  return inner;
}

int64_t Source::group_size(int64_t k, int64_t groups) const {
  if (given.group_size != 0) {
    if (ceil_div(k, given.group_size) == groups) return given.group_size;
    fail(KREG_INVALID, "group_size: ", given.group_size, " does not cut ", k, " inputs into the scales' ", groups,
         " groups");
  }
  // 192 inputs in two groups may be 96 and 96, or 128 and 64.
  if (groups == 1 || (k % groups == 0 && std::has_single_bit(static_cast<uint64_t>(k / groups)))) return k / groups;
  fail(KREG_INVALID, "group_size: must be given, since ", k, " inputs in ", groups, " groups do not settle it");
}

}  // namespace kreg::core
