// The three passes of a convolution: literal cases, and loops that visit each product of x and w once.
#include <array>

#include "run.hpp"

namespace kreg::test {
namespace {

using Point = std::array<int64_t, KREG_MAX_AXES>;

int64_t volume(const Point& size) { return size[0] * size[1] * size[2]; }
Point point_at(int64_t i, const Point& size) { return {i / size[2] / size[1], i / size[2] % size[1], i % size[2]}; }

// The documented place of (n, c, pixel) in an activation, and of (k, c, tap) in a filter.
int64_t place(kreg_layout layout, int64_t channels, int64_t pixels, int64_t n, int64_t c, int64_t pixel) {
  if (layout == KREG_LAYOUT_NCHW || channels == 1) return (n * channels + c) * pixels + pixel;
  if (layout == KREG_LAYOUT_NHWC) return (n * pixels + pixel) * channels + c;
  const int64_t x = layout == KREG_LAYOUT_NCHW4 ? 4 : layout == KREG_LAYOUT_NCHW32 ? 32 : 64;
  return ((n * (channels / x) + c / x) * pixels + pixel) * x + c % x;
}

// Calls visit(pixel of x, tap, pixel of y) wherever a tap meets the image.
template <class Visit>
void for_each_meeting(const Problem& p, const Point& y_size, const Visit& visit) {
  const Point filter{p.filter[0], p.filter[1], p.filter[2]};
  for (int64_t y = 0; y < volume(y_size); ++y) {
    for (int64_t tap = 0; tap < volume(filter); ++tap) {
      // Flipping every axis of a filter reverses its taps.
      const Point r = point_at(p.mode == KREG_MODE_CROSS ? tap : volume(filter) - 1 - tap, filter);
      int64_t x = 0;
      bool inside = true;
      for (int d = 0; d < KREG_MAX_AXES; ++d) {
        const int64_t along = point_at(y, y_size)[d] * p.stride[d] - p.pad[d] + r[d] * p.dilation[d];
        inside = inside && along >= 0 && along < p.size[d];
        x = x * p.size[d] + along;
      }
      if (inside) visit(x, tap, y);
    }
  }
}

void check_against_loops(const Oracle& oracle, const Problem& p) {
  INFO(to_words(p));
  const F32 a = scattered_values(operand_bytes(p, KREG_OPERAND_A) / sizeof(float), 1);
  const F32 b = scattered_values(operand_bytes(p, KREG_OPERAND_B) / sizeof(float), 2);
  F32 out(operand_bytes(p, KREG_OPERAND_OUT) / sizeof(float));

  const Point y_size{kreg_output_size(&p, 0), kreg_output_size(&p, 1), kreg_output_size(&p, 2)};
  const int64_t x_pixels = p.size[0] * p.size[1] * p.size[2];
  const int64_t taps = p.filter[0] * p.filter[1] * p.filter[2];
  const int64_t group_c = p.c / p.groups;
  const auto layout = [&](kreg_pass writer) { return p.pass == writer ? p.out_layout : p.layout; };
  for_each_meeting(p, y_size, [&](int64_t x_pixel, int64_t tap, int64_t y_pixel) {
    for (int64_t n = 0; n < p.n; ++n) {
      for (int64_t k = 0; k < p.k; ++k) {
        const int64_t y = place(layout(KREG_PASS_FPROP), p.k, volume(y_size), n, k, y_pixel);
        for (int64_t c = 0; c < group_c; ++c) {
          const int64_t group = k / (p.k / p.groups);
          const int64_t x = place(layout(KREG_PASS_DGRAD), p.c, x_pixels, n, group * group_c + c, x_pixel);
          const int64_t w = place(layout(KREG_PASS_WGRAD), group_c, taps, k, c, tap);
          if (p.pass == KREG_PASS_FPROP) out.at(y) += a.at(x) * b.at(w);
          if (p.pass == KREG_PASS_DGRAD) out.at(x) += a.at(y) * b.at(w);
          if (p.pass == KREG_PASS_WGRAD) out.at(w) += a.at(x) * b.at(y);
        }
      }
    }
  });
  CHECK(oracle.out<F32>(p, {.a = a, .b = b}) == out);
}

ON_EACH_DEVICE("the passes agree with SciPy's correlate2d and convolve2d") {
  const std::string words = "op=conv type=f32 n=1 c=1 k=1 size=3,4 filter=2,2 ";
  const F32 x{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const F32 w{1, -2, 3, 5};
  const F32 dy{1, 0, -1, 2, 4, -3};
  CHECK(oracle.out<F32>(words, {.a = x, .b = w}) == F32{42, 49, 56, 70, 77, 84});
  CHECK(oracle.out<F32>(words + "mode=convolution", {.a = x, .b = w}) == F32{7, 14, 21, 35, 42, 49});
  CHECK(oracle.out<F32>(words + "pass=dgrad", {.a = dy, .b = w}) == F32{1, -2, -1, 2, 5, 5, -14, 1, 6, 22, 11, -15});
  CHECK(oracle.out<F32>(words + "pass=wgrad", {.a = x, .b = dy}) == F32{11, 14, 23, 26});
}

ON_EACH_DEVICE("convolutions' shapes, groups and layouts") {
  for (const std::string words : {
           "op=conv c=5 k=6 size=11 filter=3 stride=2 pad=2 layout=ncw,nwc",
           "op=conv c=6 k=10 groups=1,2 size=7,9 filter=4,3 stride=2,3 dilation=2,2 pad=1,2 pad_end=3,0 "
           "mode=cross,convolution layout=nchw,nhwc out_layout=nchw,nhwc",
           "op=conv c=5 k=3 size=4,5,6 filter=2,3,2 stride=3,2,2 dilation=1,1,3 pad=1,0,2 mode=cross,convolution "
           "layout=ncdhw,ndhwc",
           "op=conv c=2 k=5 size=3,3 filter=1,1 stride=2 pad=2",
           "op=conv c=2 k=5 size=36,37 filter=2,1",
           "op=conv c=8 k=16 groups=1,2 size=3,4 filter=2,2 layout=nchw4 out_layout=nchw4,nchw,nhwc",
           "op=conv c=128 k=128 size=2,2 filter=2,1 layout=nchw32,nchw64 out_layout=nchw4,nchw64",
           "op=dwconv c=8 multiplier=1,3 size=6,7 filter=3,5 stride=1,2 pad=1,2 layout=nchw,nhwc,nchw4",
           "op=dwconv c=2 size=36,37 filter=2,3 pad=1",
       }) {
    for (const Problem& problem : problems_of("type=f32 n=2 pass=fprop,dgrad,wgrad " + words)) {
      check_against_loops(oracle, problem);
    }
  }
}

// With 1 channel and with 8, since a GPU takes few columns and many in different kernels.
ON_EACH_DEVICE("padding adds nothing, even under an infinite weight") {
  for (const size_t k : {1, 8}) {
    F32 w;
    F32 y;
    for (size_t i = 0; i < k; ++i) {
      w.insert(w.end(), {inf, 1, 10});
      y.insert(y.end(), {32, inf});
    }
    CHECK(oracle.out<F32>("op=conv type=f32 layout=ncw n=1 c=1 size=2 filter=3 pad=1 k=" + std::to_string(k),
                          {.a = F32{2, 3}, .b = w}) == y);
  }
}

ON_EACH_DEVICE("zero points apply to each pass's inputs, and not to padding") {
  // Less their zero points, a is 1 2 and b is 3 4, or 3 4 5 as a filter.
  const std::string words = "op=conv type=u8 layout=ncw n=1 c=1 k=1 size=2 filter=3 pad=1 in_zero=128 w_zero=7 pass=";
  const U8 a{129, 130};
  CHECK(oracle.out<S32>(words + "fprop", {.a = a, .b = U8{10, 11, 12}}) == S32{4 + 10, 3 + 8});
  CHECK(oracle.out<S32>(words + "dgrad", {.a = a, .b = U8{10, 11, 12}}) == S32{4 + 6, 5 + 8});
  CHECK(oracle.out<S32>(words + "wgrad", {.a = a, .b = U8{10, 11}}) == S32{4, 3 + 8, 6});
}

ON_EACH_DEVICE("a convolution's vectors follow the pixels and channels that it writes") {
  // Two images of two channels of two pixels; all sums are 1.
  const std::string words =
      "op=dwconv type=f32 layout=ncw n=2 c=2 size=2 filter=1 row_scale=true col_scale=true bias=f32";
  for (const Problem& problem : problems_of(words + " beta=1 pass=fprop,dgrad")) {
    CHECK(oracle.out<F32>(problem, {.a = F32(8, 1),
                                    .b = F32(2, 1),
                                    .c = F32{0, 0, 0, 0, 0, 1000, 0, 0},
                                    .bias = F32{100, 200},
                                    .row_scale = F32{1, 2, 3, 4},
                                    .col_scale = F32{1, 10}}) == F32{101, 102, 210, 220, 103, 1104, 230, 240});
  }
}

ON_EACH_DEVICE("complex gradients do not conjugate") {
  // (1+2i)(3-i) = 5+5i
  for (const Problem& problem : problems_of("op=conv type=cf32 n=1 c=1 k=1 size=1,1 filter=1 pass=fprop,dgrad,wgrad")) {
    CHECK(oracle.out<F32>(problem, {.a = F32{1, 2}, .b = F32{3, -1}}) == F32{5, 5});
  }
}

}  // namespace
}  // namespace kreg::test
