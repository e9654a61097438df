// What lies between the caller's operands and a kernel that works in one layout: inputs in another are transposed into
// the workspace, and the output goes straight out, through a transposition, or as sums through a helper.
#pragma once

#include <optional>

#include "common/epilogue/output_stage.hpp"
#include "common/host/compute.hpp"
#include "dwconv/helpers/params.hpp"
#include "dwconv/host/geometry.hpp"

namespace kreg::dwconv {

class Route {
 public:
  // Whether the inputs can be brought into the layout.
  static bool exists(const kreg_problem& problem, kreg_layout layout);

  Route(const Geometry& geometry, kreg_layout layout, int slices);

  [[nodiscard]] const WorkspaceLayout& workspace() const { return workspace_; }
  [[nodiscard]] double us(const kreg_device& device) const;

  // What the kernel may assume of its pointers, in bytes.
  [[nodiscard]] int input_alignment() const { return a_ ? 16 : problem_.align; }
  [[nodiscard]] int output_alignment() const { return out_ || variant_.apart ? 16 : problem_.align; }

  // Where the kernel writes: in fprop and dgrad, and in wgrad.
  [[nodiscard]] const Images& output_images() const { return output_images_; }
  [[nodiscard]] const TapStrides& tap_strides() const { return tap_strides_; }

 private:
  friend class RoutedPlan;

  // `matrices` of `rows` by `columns`, on their way to or from `offset` in the workspace.
  struct Transposition {
    int64_t matrices;
    int rows, columns;
    size_t offset;
  };

  Transposition transposition(const Geometry& geometry, const Side& side, kreg_layout from, kreg_layout to);

  kreg_problem problem_;
  WorkspaceLayout workspace_;
  OutputShape shape_;
  Variant variant_;
  OutputWorkspace sums_;
  std::optional<Transposition> a_, b_, out_;
  int packed_slices_ = 0;  // for add_slices, at the start of the workspace
  Images output_images_;
  TapStrides tap_strides_;
};

// Runs a route around the launch of a derived class.
class RoutedPlan : public Plan {
 public:
  RoutedPlan(const Route& route, const kreg_device& device);
  void run(const kreg_operands& operands, std::byte* workspace, void* stream) const final;

 private:
  class Transposer {
   public:
    Transposer(const Route::Transposition& transposition, const kreg_problem& problem, const kreg_device& device);
    [[nodiscard]] size_t offset() const { return offset_; }
    void operator()(const void* from, void* to, void* stream) const;

   private:
    size_t offset_;
    TransposeParams params_;
    Launch launch_;
  };

  class SliceAdder {
   public:
    SliceAdder(const Route& route, const kreg_device& device);
    void operator()(const void* partials, const Output& out, void* stream) const;

   private:
    AddSlicesParams params_;
    Launch launch_;
  };

  virtual void launch(const Bound& bound, void* stream) const = 0;

  kreg_problem problem_;
  std::optional<Transposer> a_, b_, out_;
  std::optional<SliceAdder> slices_;
  std::optional<OutputStage> finish_;
};

// One way to run a plane or sliding kernel.
template <class Params>
struct Design {
  Route route;
  Params params;
  LaunchShape shape;
  double us = 0;
};

template <class Params>
std::unique_ptr<Plan> make_plan(const Design<Params>& design, const Kernel& kernel, const kreg_device& device) {
  class DesignPlan final : public RoutedPlan {
   public:
    DesignPlan(const Design<Params>& design, const Kernel& kernel, const kreg_device& device)
        : RoutedPlan(design.route, device), params_(design.params), launch_(kernel, device, design.shape) {}

   private:
    void launch(const Bound& bound, void* stream) const override {
      Params params = params_;
      params.bound = bound;
      launch_(params, stream);
    }

    Params params_;
    Launch launch_;
  };
  return std::make_unique<DesignPlan>(design, kernel, device);
}

}  // namespace kreg::dwconv
