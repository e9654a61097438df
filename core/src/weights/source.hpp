// The tensors of one layer by their names, and the checks of their types and shapes.
#pragma once

#include <kreg/weights.h>

#include <string>
#include <vector>

#include "src/ops/types.hpp"
#include "src/support/error.hpp"
#include "src/weights/numbers.hpp"

namespace kreg::core {

using Shape = std::vector<int64_t>;

inline constexpr ValueSet word_types = set_of(KREG_TYPE_S32, KREG_TYPE_U32);
inline constexpr ValueSet index_types = set_of(KREG_TYPE_S32, KREG_TYPE_S64);
inline constexpr ValueSet byte_type = set_of(KREG_TYPE_U8);

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count - 1) / size + 1; }

// Its bytes are known to be there.
struct Tensor {
  std::string name;
  const uint8_t* data;
  kreg_type type;
  Shape shape;
  int64_t count;
  bool taken = false;

  [[nodiscard]] int64_t rows() const { return shape.at(shape.size() - 2); }
  [[nodiscard]] int64_t columns() const { return shape.back(); }
  [[nodiscard]] float number(int64_t index) const { return load_number(data, type, index); }
  [[nodiscard]] int64_t integer(int64_t index) const {
    return type == KREG_TYPE_S64 ? load_unaligned<int64_t>(data, index) : load_unaligned<int32_t>(data, index);
  }

  void require_shape(const Shape& wanted) const;
  [[noreturn]] void misshapen(const std::string& wanted) const;
};

class Source {
 public:
  explicit Source(const kreg_weights_source& given);

  const kreg_weights_source given;

  [[nodiscard]] bool has(std::string_view name) const;

  // Null if there is none. Where `types` is just one 8-bit float, a u8 tensor holds that float's bits.
  const Tensor* find(std::string_view name, ValueSet types);
  const Tensor& take(std::string_view name, ValueSet types);
  // Takes a matrix, or a stack of them, and notes which for all the tensors.
  const Tensor& take_matrix(std::string_view name, ValueSet types);
  // For a tensor that says nothing about the weights.
  void pass_over(std::string_view name);
  void require_all_taken() const;

  // The shape of a tensor that has `inner` for each matrix of the stack.
  [[nodiscard]] Shape stacked(Shape inner) const;
  [[nodiscard]] int64_t batch() const { return stack_.empty() ? 1 : stack_[0]; }
  [[nodiscard]] bool is_stacked() const { return !stack_.empty(); }

  // The size that cuts k into so many groups: the one that was given, or else the one that is plausible.
  [[nodiscard]] int64_t group_size(int64_t k, int64_t groups) const;

 private:
  std::vector<Tensor> tensors_;
  Shape stack_;
};

// The names of `types`, as a list in a sentence.
std::string type_list(ValueSet types);

}  // namespace kreg::core
