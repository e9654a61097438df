// Turns a convolution into the matrix products that one kind of kernel can run. Pure arithmetic: it touches no device.
#pragma once

#include "conv/lowering/inputs.hpp"
#include "conv/lowering/outputs.hpp"
#include "conv/params/padding_terms.hpp"

namespace kreg {

// The products that kernels compute:
//
//   gather   out[window][column], summed over taps and channels:
//            images[window, tap][channel] * matrices[tap][column][channel]
//
//   wgrad    out[row][tap, channel], summed over windows:
//            matrices[window][row] * images[window, tap][channel]
enum class Form { gather, wgrad };

// What TMA's im2col mode takes over two axes.
inline constexpr int max_im2col_stride = 8;
inline constexpr int im2col_corner_limit = 128;

// What a kernel can load.
struct Abilities {
  Form form = Form::gather;
  bool k_major = true;           // of a gather's matrices
  int panel_channels = 1;        // in a wgrad's columns, each tap's channels are padded to a multiple of this
  bool merges_phases = false;    // its batches may differ in depth
  bool taps_as_batches = false;  // a wgrad is to give each tap tiles of its own, where that spares the unpacking
  bool cuts_units = false;       // it can stop in the middle of a 16-byte unit, whose rest is not zeros
  bool limits_stride = false;    // to max_im2col_stride
  bool merges_groups = false;    // a gather can take several groups from one unit, as if they were one
  bool sums_images = false;      // a gather is to serve wgrad too, with the images for its channels

  bool operator==(const Abilities&) const = default;
};

// One launch of the kernel. Only a strided dgrad needs more than one, where the batch axes cannot hold its phases.
struct Part {
  Windows windows;
  Extents rows;  // the windows of one image, in the largest phase
  OutputShape output;
  int64_t first_element = 0, first_pixel = 0;  // where its output starts
  int64_t taps = 0;                            // of all its phases together
  int64_t most_taps = 0;                       // of one phase
  Extents phases{1, 1, 1};

  // Along one axis, where the first window starts, how far past the last pixel the last one does, and how far their
  // taps reach from there.
  struct Span {
    int lowest = 0, upper = 0, reach = 0;
  };
  [[nodiscard]] Span span(int axis) const;
};

// Null if the plugin can lower the problem, else why not.
const char* lowering_objection(const ConvProblem& problem);
// False if the epilogue alone makes the output.
bool has_product(const ConvProblem& problem);
// A pointwise layer in NCHW is a plain product for each image, if its planes are aligned. So is the wgrad of a strided
// one, after a copy.
bool suits_planes(const ConvProblem& problem);
// Whether only its stride along w makes wgmma take each row of taps as one wide pixel, from a copy.
bool folds_for_stride(const ConvProblem& problem);
// The launches that the phases of a strided dgrad take along each axis.
Extents phase_launches(const ConvProblem& problem, bool merges_phases);

class Lowering {
 public:
  // Null if the form cannot serve the pass, or the prepared weights. Throws as InputRouter does.
  static std::optional<Lowering> of(const ConvProblem& problem, const Abilities& abilities);

  Images images;
  Matrices matrices;
  int64_t groups = 1;
  int64_t groups_per_unit = 1;  // of the filter's groups. A gather's images and output count them as one
  bool images_are_b = false;    // of kreg_operands
  bool plain_rows = false;      // windows are the pixels along w, and taps those along h
  bool flipped = false;         // in a wgrad, the output takes the taps last to first

  // Set if a wgrad leaves its sums in the workspace, for unpack_filter.
  std::optional<FilterSums> unpacking;
  // Set if a dgrad leaves its output in the workspace with the channels last, for this copy into planes.
  std::optional<Copy> output_copy;
  // The products in each tap's sum, padded channels aside.
  int64_t terms_per_tap = 0;

  // The filter as the kernel loads it. Two lowerings with one format lay it out alike, whatever their images.
  struct Weights {
    int64_t format = 0;
    size_t bytes = 0;
  };
  Weights weights;
  [[nodiscard]] const std::optional<Copy>& weights_copy() const { return images_are_b ? images.copy : matrices.copy; }

  [[nodiscard]] auto images_operand() const { return images_are_b ? &kreg_operands::b : &kreg_operands::a; }
  [[nodiscard]] auto matrices_operand() const { return images_are_b ? &kreg_operands::a : &kreg_operands::b; }

  // The first part is the largest.
  [[nodiscard]] int64_t parts() const { return volume(launches_); }
  [[nodiscard]] Part part(int64_t number) const;
  [[nodiscard]] OutputProblem output_problem(const Part& part) const;
  // But for the addresses.
  [[nodiscard]] PaddedTerms padded_terms(const Part& part) const;
  // Of a wgrad that pads each tap's channels to a multiple of `panel_channels`.
  [[nodiscard]] TapColumns tap_columns(const Part& part, int panel_channels) const;

 private:
  explicit Lowering(const ConvProblem& problem) : problem_(problem), geometry_(problem), router_(problem.align) {}

  void lower_planes();
  void lower_fprop(const Abilities& abilities);
  void lower_dgrad(const Abilities& abilities);
  void lower_wgrad(const Abilities& abilities);
  void lower_wgrad_as_fprop();
  [[nodiscard]] int64_t channels_to_fold(const Abilities& abilities) const;
  void merge_groups(int64_t group_channels, const Abilities& abilities);
  void route_windows(const Stored& source, int64_t folded_channels);
  void flatten_pixels();
  void split_into_bands();
  void name_weights(const Matrices& filters, int64_t filter_groups);
  void place_pixels(Part& part, const Extents& first_phase) const;

  ConvProblem problem_;
  ConvShape geometry_;
  InputRouter router_;
  std::array<Sweep, spatial_axes> sweeps_;
  Extents tap_weights_{1, 1, 1};
  Extents launches_{1, 1, 1};
  bool meets_padding_ = false;
  Fold fold_;
  std::optional<OutputShape> output_;  // unless its rows are pixels
};

}  // namespace kreg
