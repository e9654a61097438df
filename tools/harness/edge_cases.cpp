#include "harness/edge_cases.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <string_view>

#include "harness/numbers.hpp"
#include "harness/rare_keys.hpp"
#include "harness/words.hpp"

namespace kreg::harness {
namespace {

using std::to_string;

// A convolution in two axes; other counts of axes are made from it.
struct Convolution {
  int64_t height, width;
  int64_t filter_height = 3, filter_width = 3;
  int64_t stride = 1, dilation = 1;
  bool padded = true;  // so that a stride of 1 keeps the size
  int axes = 2;
};

template <class Complete>
EdgeCase bundle(const Features& features, const Complete& complete) {
  EdgeCase edge_case;
  std::string all;
  for (const std::string& feature : features) {
    all += " " + feature;
    edge_case.one_feature_each.push_back(complete(feature));
  }
  edge_case.words = complete(all);
  return edge_case;
}

std::string overridden(const std::string& problem, const std::string& words) {
  Words all = parse_words(words + " " + problem);
  if (parse_words(words).contains("b_type")) all.erase("w_type");  // its other name
  return join_words(all);
}

// The cases for one problem of a kernel's `serves`, whose keys win over all but the rare keys.
class Cases {
 public:
  Cases(const Words& served, const kreg_kernel_info& kernel, const kreg_device& device) : served_(served) {
    const auto tile = [&](int axis) { return kernel.tile[axis] > 0 ? kernel.tile[axis] : 16; };
    rows_ = tile(0);
    columns_ = tile(1);
    depth_ = tile(2);
    // More tiles than can run at once, so that a persistent kernel goes round.
    side_ = static_cast<int64_t>(std::sqrt(2 * device.processors)) + 1;

    const std::string op = value("op", "gemm");
    const std::string any_size = op == "gemm" ? " m=64 n=64 k=64" : channels(1, 64, 64) + geometry({64, 64});
    sample_ = *Workload::open({with(any_size)})[0].problem;
    grain_ = 128 /
             std::min({kreg_type_bits(sample_.type), kreg_type_bits(sample_.b_type), kreg_type_bits(sample_.out_type)});
    for (const kreg_layout layout : {sample_.a_layout, sample_.b_layout, sample_.layout, sample_.out_layout}) {
      if (layout == KREG_LAYOUT_ROW32 || layout == KREG_LAYOUT_COL32 || layout == KREG_LAYOUT_NCHW32) {
        grain_ = std::max<int64_t>(grain_, 32);
      } else if (layout == KREG_LAYOUT_ROW64 || layout == KREG_LAYOUT_COL64 || layout == KREG_LAYOUT_NCHW64) {
        grain_ = std::max<int64_t>(grain_, 64);
      }
    }

    if (op == "gemm") {
      add_gemm();
    } else if (op == "conv") {
      add_conv();
    } else {
      add_dwconv();
    }
  }

  [[nodiscard]] const std::vector<EdgeCase>& all() const { return cases_; }

  // Their features win over `serves`: a kernel may decline them, but must be right on what it accepts.
  [[nodiscard]] std::vector<EdgeCase> of_rare_keys() const {
    constexpr int64_t widest_block = 64;
    const std::string shape =
        with(sample_.op == KREG_OP_GEMM ? sizes(past(rows_), past(columns_), past(depth_))
                                        : channels(2, widest_block, widest_block) + geometry({5, 6, 1, 3}));
    std::vector<EdgeCase> cases;
    for (const Features& features : rare_keys(*Workload::open({shape})[0].problem)) {
      cases.push_back(bundle(features, [&](const std::string& words) { return overridden(shape, words); }));
    }
    return cases;
  }

 private:
  [[nodiscard]] std::string value(const char* key, const std::string& otherwise) const {
    const auto found = served_.find(key);
    return found == served_.end() ? otherwise : found->second;
  }
  [[nodiscard]] bool is_gated() const { return value("gate", "none") != "none"; }
  [[nodiscard]] std::string ragged_side() const { return value("ragged", "none"); }
  [[nodiscard]] bool has_short_epilogue() const {
    const bool block_scales = sample_.scale_type != KREG_TYPE_NONE && sample_.b_layout != KREG_LAYOUT_TILED;
    return is_gated() || ragged_side() != "none" || block_scales;
  }
  [[nodiscard]] std::string with(const std::string& words) const {
    const std::string needed =
        std::string(is_gated() ? " activation=silu" : "") + (ragged_side() != "none" ? " batch=5" : "");
    return join_words(parse_words(join_words(served_) + " " + words + needed));
  }
  void add(const std::string& words) { cases_.push_back({with(words), {}}); }
  void add_bundle(const std::string& shape, const Features& features) {
    cases_.push_back(bundle(features, [&](const std::string& words) { return with(shape + " " + words); }));
  }

  // Past a whole number of tiles by as little as keeps every row aligned to 16 bytes.
  [[nodiscard]] int64_t past(int64_t size) const { return round_up(size + 1, grain_); }
  [[nodiscard]] int64_t whole(int64_t size) const { return round_up(size, grain_); }
  [[nodiscard]] std::string element_alignment() const {
    return word("align", std::max(1, kreg_type_bits(sample_.type) / 8));
  }

  // Both paths of the epilogue, and what is peculiar to the types.
  void add_epilogues(const std::string& shape) {
    if (is_complex(sample_.type)) {
      add_bundle(shape, {"alpha=0.75", "alpha_imag=-0.3", "beta=-1.25", "beta_imag=2"});
      return;
    }
    const bool integers = format_of(sample_.type).is_integer();
    const bool gemm = sample_.op == KREG_OP_GEMM;
    const std::string bias = integers ? "bias=s32" : (sample_.type == KREG_TYPE_F64 ? "bias=f64" : "bias=f32");
    const std::string other_out_type = sample_.out_type == KREG_TYPE_F32 ? "out_type=f16" : "out_type=f32";
    add_bundle(shape,
               {bias, gemm ? "row_scale=true" : "", "col_scale=true", "alpha=0.75", "beta=-1.25", "activation=relu"});
    add_bundle(shape, {"alpha=-3", "beta=2"});
    add_bundle(shape, {"bias=" + (integers ? "f32" : value("out_type", "f16")), "activation=relu"});
    add_bundle(shape, {"alpha=0.3", "bias=f32", "activation=gelu", other_out_type});
    add_bundle(shape, {bias + " bias_scale=0.4", "out_scale=0.3", "out_type=s8", "out_type=s8 out_zero=-5"});
    add(shape + " alpha=0 beta=2");
    if (has_short_epilogue()) {
      add_bundle(shape, {bias, "row_scale=true", "col_scale=true", "alpha=0.75"});
      add_bundle(shape, {"alpha=0", bias});
    }
    if (integers && sample_.type != KREG_TYPE_B1) {
      add_bundle(shape, {gemm ? "a_zero=5" : "in_zero=5", gemm ? "b_zero=3" : "w_zero=3"});
    }
  }

  // n is that of the output. A ragged side is doubled, so that the largest expert has about the size given.
  [[nodiscard]] std::string sizes(int64_t m, int64_t n, int64_t k) const {
    const auto doubled = [](int64_t size, bool twice) { return twice ? 2 * size : size; };
    return word("m", doubled(m, ragged_side() == "m")) + word("n", doubled(n, is_gated())) +
           word("k", doubled(k, ragged_side() == "k"));
  }

  static std::vector<std::string> leading_dimensions(int64_t ld) {
    return {word("lda", ld), word("ldb", ld), word("ldc", ld) + " beta=2", word("ldo", ld)};
  }

  void add_gemm() {
    const int64_t m = past(rows_);
    const int64_t n = past(2 * columns_);
    const int64_t k = past(3 * depth_);
    const int64_t few = std::max<int64_t>(1, rows_ - 1);  // for kernels that serve one row of tiles only
    const std::string ragged = sizes(m, n, k);
    const std::string odd = sizes(rows_ + 1, columns_ + 3, 2 * depth_ + 5);
    add(ragged);
    add(sizes(few, n, k));
    add(sizes(rows_, columns_, depth_));
    add(sizes(1, 1, 1));
    add(sizes(grain_, grain_, grain_));
    add(sizes(2 * rows_ - 1, whole(columns_), whole(2 * depth_)));
    add(sizes(rows_, 2 * columns_ - 1, whole(2 * depth_)));
    add(sizes(rows_, whole(columns_), 2 * depth_ - 1));
    add(sizes(rows_, whole(columns_), past(67 * depth_)));
    add(sizes(past(side_ * rows_), past(side_ * columns_), past(2 * depth_)));
    // Deeper than any ring of stages too, so that a block's warps can drift apart between its tiles.
    add(sizes(past(side_ * rows_), past(side_ * columns_), past(9 * depth_)));
    add(sizes(rows_, past(side_ * side_ * columns_), past(depth_)));
    add(sizes(m, n, 0) + (has_short_epilogue() ? "" : " beta=2"));
    add_bundle(ragged, {"batch=3", "heads=2", "beta=1"});
    add(sizes(few, n, k) + " batch=5 b_batch_stride=0");
    add(sizes(rows_, whole(columns_), past(depth_)) + word("batch", side_ * side_));
    add_bundle(sizes(m, n, past(9 * depth_)), {"split_k=3", "beta=2"});
    add_bundle(sizes(m, n, past(9 * depth_)), {"split_k=3 split_mode=serial", "beta=2"});

    add_epilogues(ragged);
    add_epilogues(sizes(few, past(columns_), k));
    if (is_complex(sample_.type)) {
      add(ragged + " conj_a=true");
      add(odd + " conj_b=true");
    } else {
      add_bundle(ragged, {"mask=true", "column_sums=true", "batch=2"});
      add_bundle(odd, {"mask=true", "column_sums=true", "beta=1"});
    }
    const int64_t longest = std::max({m, n, k}) * (is_gated() || ragged_side() != "none" ? 2 : 1);
    add_bundle(odd, leading_dimensions(past(longest)));
    add_bundle(odd + element_alignment(), leading_dimensions(longest + 7));
    add(ragged + element_alignment());
    if (ragged_side() != "none") add_experts(n, k);
    if (sample_.scale_type != KREG_TYPE_NONE) add_groups(few);
  }

  // One expert, more than a warp has threads, more than a block has, and more than there are rows.
  void add_experts(int64_t n, int64_t k) {
    for (const int64_t experts : {1, 37, 300}) add(sizes(past(2 * rows_), whole(columns_), k) + word("batch", experts));
    add(sizes(3, n, k) + " batch=9");
    add(sizes(past(rows_), n, k) + " a_rows=77");
    add_bundle(sizes(5, n, k), {"a_rows=3", "bias=f32", "row_scale=true", "col_scale=true"});
  }

  // Whole groups and a short last one, a last column of scales that is not whole, and few rows with a long sum.
  void add_groups(int64_t few) {
    const int64_t group = std::stoll(value("group_size", "128"));
    for (const int64_t m : {int64_t{1}, few, past(rows_)}) {
      add(sizes(m, past(2 * columns_), 16 * group));
      add(sizes(m, 136, past(3 * group)));
    }
  }

  [[nodiscard]] std::string channels(int64_t n, int64_t c, int64_t k) const {
    if (value("op", "") == "dwconv") return word("n", n) + word("c", c);
    const int64_t groups = std::stoll(value("groups", "1"));
    return word("n", n) + word("c", c * groups) + word("k", k * groups);
  }

  [[nodiscard]] int axes_served(int otherwise) const {
    const std::string layout = value("layout", "");
    if (layout == "ncw" || layout == "nwc") return 1;
    if (layout == "ncdhw" || layout == "ndhwc") return 3;
    for (const char* key : {"size", "filter", "stride", "dilation", "pad"}) {
      if (const size_t count = split(value(key, ""), ',').size(); count > 1) return static_cast<int>(count);
    }
    return otherwise;
  }

  [[nodiscard]] std::string geometry(const Convolution& g) const {
    const int axes = axes_served(g.axes);
    std::string size;
    std::string filter;
    std::string pad;
    for (int axis = 0; axis < axes; ++axis) {
      const auto served_or = [&](const char* key, int64_t otherwise) {
        const std::vector<std::string> values = split(value(key, to_string(otherwise)), ',');
        return std::stoll(values.at(values.size() == 1 ? 0 : axis));
      };
      const int inner_axes = axes - 1 - axis;
      const int64_t taps =
          served_or("filter", inner_axes == 0 ? g.filter_width
                                              : std::min<int64_t>(g.filter_height, inner_axes == 1 ? INT64_MAX : 3));
      const int64_t span = (taps - 1) * served_or("dilation", g.dilation);
      const int64_t padding = served_or("pad", g.padded ? span / 2 : 0);
      const int64_t wanted = inner_axes == 0 ? g.width : (inner_axes == 1 ? g.height : std::min<int64_t>(g.height, 3));
      const std::string comma = axis == 0 ? "" : ",";
      size += comma + to_string(std::max(wanted, span + 1 - 2 * padding));
      filter += comma + to_string(taps);
      pad += comma + to_string(padding);
    }
    return " size=" + size + " filter=" + filter + " pad=" + pad + word("stride", g.stride) +
           word("dilation", g.dilation);
  }

  // What conv and dwconv share: every way that a filter can meet the edge of an image.
  void add_geometries(const std::string& usual, int64_t height, int64_t width) {
    const auto shaped = [&](Convolution g) { return usual + geometry(g); };
    add(shaped({height, width, 1, 1}));
    add(shaped({.height = height, .width = width, .padded = false}));
    add(shaped({.height = height + 1, .width = width, .stride = 2}));
    add(shaped({height, width, 1, 1, 2}));
    add(shaped({.height = height, .width = width, .dilation = 2}));
    add(shaped({height, width + 1, 4, 3, 3, 2}) + " pad_end=3");
    // Its stride and dilation have cases of their own.
    cases_.back().one_feature_each = {with(shaped({height, width}) + " pad_end=3")};
    add(shaped({height, width, 2, 5}) + " mode=convolution");
    add(shaped({2, 3, 7, 7}));
    add(shaped({.height = 1, .width = 8 * width + 3, .filter_width = 5, .axes = 1}));
    add(shaped({.height = 5, .width = 6, .axes = 3}));
    add(shaped({height, width}) + element_alignment());
    add_epilogues(shaped({height, width}));
  }

  // The tile is of the implicit product, whose rows, columns and depth are other things in each pass.
  void add_conv() {
    const bool wgrad = sample_.pass == KREG_PASS_WGRAD;
    const int64_t pixels = wgrad ? depth_ : rows_;
    const int64_t c = sample_.pass == KREG_PASS_FPROP ? depth_ : columns_;
    const int64_t k = sample_.pass == KREG_PASS_FPROP ? columns_ : (wgrad ? rows_ : depth_);
    const int64_t images = pixels / 63 + 2;
    const std::string ragged = channels(images, past(c), past(k));
    add(ragged + geometry({7, 9}));
    add(channels(images, whole(c), whole(k)) + geometry({7, 9}));
    add(channels(1, whole(c), whole(k)) + geometry({1, pixels, 1, 1}));
    add(channels(1, 1, 1) + geometry({1, 1, 1, 1}));
    add(channels(1, grain_, grain_) + geometry({1, 1}));
    add(channels(2, 3, whole(k)) + geometry({19, 22, 7, 7, 2}));
    add(channels(2, 4, whole(k)) + geometry({19, 22, 7, 7, 2}));
    add(channels(2, c + 1, k + 3) + geometry({5, 6}));
    add(channels(2, whole(3 * c), whole(2 * k)) + geometry({5, 6}));
    add(channels(side_ * side_ * pixels / 552 + 1, whole(c), whole(k)) + geometry({23, 24, 2, 5}));
    add(channels(2, 2 * whole(c), 2 * whole(k)) + geometry({7, 9}) + " groups=2");
    add(channels(2, 64, 64) + geometry({7, 9}) + " groups=16");
    add_geometries(channels(images, whole(c), past(k)), 7, 9);
  }

  // The tile is taken as rows and columns of the image, and channels.
  void add_dwconv() {
    constexpr int64_t longest_side = 64;
    const int64_t height = std::min(rows_, longest_side);
    const int64_t width = std::min(columns_, longest_side);
    const int64_t c = std::min(depth_, longest_side);
    const std::string usual = channels(3, past(c), 0);
    add(usual + geometry({height + 1, past(width)}));
    add(channels(1, whole(c), 0) + geometry({height, width}));
    add(channels(1, 1, 0) + geometry({1, 1, 1, 1}));
    add(channels(17, whole(c), 0) + geometry({7, 7, 13, 13}));
    add(channels(2, c + 1, 0) + geometry({2 * height + 3, width + 5, 7, 7}));
    add(usual + geometry({height + 3, 2 * width - 1, 5, 5}));
    add(usual + geometry({height + 3, past(width), 5, 5, 2}));
    add(channels(2, grain_, 0) + geometry({33, 40, 31, 31}));
    add(channels(2, grain_, 0) + geometry({9, 70, 5, 51}));
    add(channels(side_ + 16, whole(std::min<int64_t>(side_ * c, 96)), 0) + geometry({height + 1, past(width)}));
    add(usual + geometry({height, width}) + " multiplier=2");
    add_geometries(usual, height + 1, past(width));
  }

  const Words& served_;
  Problem sample_;  // at some size, for its resolved types and layouts
  int64_t rows_ = 0, columns_ = 0, depth_ = 0;
  int64_t side_ = 0;
  int64_t grain_ = 0;  // elements in 16 bytes, or in a layout's block
  std::vector<EdgeCase> cases_;
};

}  // namespace

std::vector<EdgeCase> edge_cases(const kreg_kernel_info& kernel, const kreg_device& device) {
  // The problems of a wide sweep share the cases out, after the first few, which all get.
  constexpr size_t common_cases = 2;
  constexpr size_t times_each_case = 4;
  const std::vector<Words> served = expand_sweeps(parse_words(kernel.serves));
  const size_t stride = (served.size() + times_each_case - 1) / times_each_case;

  // What is too slow to do for each of them goes to one. Kernels start at different ones, and so cover all together.
  const std::string_view name = kernel.name;
  const size_t start = std::accumulate(name.begin(), name.end(), size_t{0});
  const auto is_turn = [&](size_t place, size_t places, size_t j) { return (start + place + j) % places == 0; };

  std::vector<EdgeCase> chosen;
  std::set<std::string> seen;
  // A GPU repairs a convolution's sums that are not finite thousands of times more slowly than it makes them.
  const bool on_cpu = device.kind == KREG_DEVICE_CPU;
  const auto choose = [&](EdgeCase edge_case, bool closely) {
    const bool may_repair = !on_cpu && parse_words(edge_case.words)["op"].ends_with("conv");
    edge_case.scrutiny = !closely ? Scrutiny::usual : (may_repair ? Scrutiny::sampled : Scrutiny::close);
    if (seen.insert(edge_case.words).second) chosen.push_back(std::move(edge_case));
  };
  for (size_t i = 0; i < served.size(); ++i) {
    const Cases cases(served[i], kernel, device);
    for (size_t j = 0; j < cases.all().size(); ++j) {
      if (j >= common_cases && (i + j) % stride != 0) continue;
      choose(cases.all()[j], on_cpu || j == 0 || is_turn(i / stride, served.size() / stride, j));
    }
    const std::vector<EdgeCase> rare = cases.of_rare_keys();
    for (size_t j = 0; j < rare.size(); ++j) {
      if (is_turn(i, served.size(), j)) choose(rare[j], true);
    }
  }
  return chosen;
}

}  // namespace kreg::harness
