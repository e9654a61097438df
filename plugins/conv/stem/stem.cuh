// See conv/params/stem.hpp. Several blocks share an SM, so that some multiply while others load or store.
#pragma once

#include "common/device/epilogue/epilogue.cuh"
#include "common/device/epilogue/repair.cuh"
#include "common/device/multiplier/mma_instruction.cuh"
#include "conv/params/stem.hpp"

namespace kreg {

template <StemConfig Config>
class Stem {
 public:
  using Params = StemParams;
  static constexpr int threads = Config.warps * warp_size;
  static constexpr int min_blocks = Config.blocks_per_sm;

  static KREG_DEVICE void run(const Params& params) {
    const Divisor::Result block = params.sets.divide(blockIdx.x);
    const int first_column = block.remainder * Config.columns;
    const int warp = warp_index();
    lay_out_steps(params);
    wait_for_prior_grid();
    load_weights(params, first_column);

    for (int number = block.quotient; number < params.tile_count; number += params.tile_stride) {
      const Divisor::Result across = params.tiles_across.divide(number);
      const Divisor::Result down = params.tiles_down.divide(across.quotient);
      const Origin origin{across.remainder * Config.tile_width, down.remainder * Config.tile_height, down.quotient};
      load_patch(params, origin);
      __syncthreads();
      Strip strips[Config.warp_strips] = {};
      multiply(params, warp, strips);
      finish(params, warp, origin, first_column, strips);
      __syncthreads();
    }
  }

 private:
  static constexpr int bits = kreg_type_bits(Config.type);
  static constexpr int fragments = Config.columns / 8;
  using Strip = WarpTile<Accumulator<Config.type>, 1, Config.columns>;
  using Pixel = Vector<uint32_t, Config.max_pixel_bytes / 4>;

  // A tile's first window.
  struct Origin {
    int w, h, image;
  };

  static KREG_DEVICE uint32_t shared(int offset) { return dynamic_shared_address() + offset; }

  // Lane l multiplies words l % 4 and l % 4 + 4 of each step, which are kept side by side.
  static KREG_DEVICE int place_in_step(int word) { return word % 4 * 2 + word / 4 % 2; }

  static KREG_DEVICE void lay_out_steps(const Params& params) {
    for (int word = threadIdx.x; word < params.steps * Config.step_words; word += threads) {
      const int tap = word >> (params.pixel_words - 1);
      const Divisor::Result place = params.filter_width.divide(tap);
      const int pixel =
          place.quotient * params.h.dilation * params.patch_width.value() + place.remainder * params.w.dilation;
      const int entry = word / Config.step_words * Config.step_words + place_in_step(word);
      shared_at<int>(shared(params.offsets_offset + entry * 4)) =
          tap < params.taps ? ((pixel - tap) * params.pixel_words + word) * 4 : params.patch_bytes;
    }
    for (int byte = threadIdx.x * 4; byte < params.patch_bytes; byte += threads * 4) {
      shared_at<uint32_t>(shared(params.patch_offset + params.patch_bytes + byte)) = 0;
    }
  }

  static KREG_DEVICE Pixel load_pixel(const Params& params, const StemSource& source, int image, int number,
                                      bool exists) {
    const char* first = static_cast<const char*>(source.data) + times(image, source.image_bytes) +
                        uint64_t{static_cast<uint32_t>(number)} * source.pixel_bytes;
    Pixel pixel{};
#pragma unroll
    for (int channel = 0; channel < Config.max_pixel_bytes * 8 / bits; ++channel) {
      const uint32_t element =
          load_if<bits>(exists && channel < params.channels, first + source.channel_bytes[channel]);
      pixel[channel * bits / 32] |= element << channel * bits % 32;
    }
    return pixel;
  }

  // Calls `store` with each number up to `count` and what `load` gave for it, with several loads in flight.
  template <class Load, class Store>
  static KREG_DEVICE void copy_pixels(int count, Load load, Store store) {
    constexpr int in_flight = 7;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += in_flight * threads) {
      Pixel pixels[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) pixels[i] = load(min(first + i * threads, count - 1));
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (first + i * threads < count) store(first + i * threads, pixels[i]);
      }
    }
  }

  // In the order of the registers: each lane finds its words of two fragments in one unit.
  static KREG_DEVICE void load_weights(const Params& params, int first_column) {
    const auto load = [&](int number) {
      const auto [column, tap] = params.padded_taps.divide(number);
      return load_pixel(params, params.filters, first_column + column, params.flipped ? params.taps - 1 - tap : tap,
                        tap < params.taps && first_column + column < params.epilogue.columns);
    };
    const auto store = [&](int number, const Pixel& pixel) {
      const auto [column, tap] = params.padded_taps.divide(number);
#pragma unroll
      for (int i = 0; i < Config.max_pixel_bytes / 4; ++i) {
        const int word = tap * params.pixel_words + i;
        const int unit = column / 16 * warp_size + column % 8 * 4 + word % 4;
        const int byte = word / Config.step_words * Config.weight_bytes_per_step + unit * 16 +
                         (column / 8 % 2 * 2 + word / 4 % 2) * 4;
        if (i < params.pixel_words) shared_at<uint32_t>(shared(Config.weights_offset + byte)) = pixel[i];
      }
    };
    copy_pixels(Config.columns * params.padded_taps.value(), load, store);
  }

  static KREG_DEVICE void load_patch(const Params& params, Origin origin) {
    const auto load = [&](int number) {
      const auto [row, column] = params.patch_width.divide(number);
      const uint32_t w = origin.w * params.w.stride - params.w.pad + column;
      const uint32_t h = origin.h * params.h.stride - params.h.pad + row;
      return load_pixel(params, params.images, origin.image, h * params.w.size + w,
                        w < params.w.size && h < params.h.size);
    };
    const auto store = [&](int number, const Pixel& pixel) {
      if (params.pixel_words == 1) {
        shared_at<uint32_t>(shared(params.patch_offset + number * 4)) = pixel[0];
      } else {
        shared_at<Pixel>(shared(params.patch_offset + number * 8)) = pixel;
      }
    };
    copy_pixels(params.patch_pixels, load, store);
  }

  static KREG_DEVICE void multiply(const Params& params, int warp, Strip (&strips)[Config.warp_strips]) {
    const int lane = lane_index();
    const int next_window = params.w.stride * params.pixel_words * 4;
    const int next_strip = params.h.stride * params.patch_width.value() * params.pixel_words * 4;
    const uint32_t corner =
        shared(params.patch_offset + warp * Config.warp_strips * next_strip + lane / 4 * next_window);
    uint32_t offsets = shared(params.offsets_offset + lane % 4 * 8);
    uint32_t weights = shared(Config.weights_offset + lane * 16);

#pragma unroll 2
    for (int step = 0; step < params.steps; ++step) {
      const auto words = shared_at<Vector<uint32_t, 2>>(offsets);
      Words windows[Config.warp_strips];
#pragma unroll
      for (int strip = 0; strip < Config.warp_strips; ++strip) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          windows[strip][i] = shared_at<uint32_t>(corner + words[i / 2] + strip * next_strip + i % 2 * 8 * next_window);
        }
      }
#pragma unroll
      for (int fragment = 0; fragment < fragments; fragment += 2) {
        const Words pair = shared_at<Words>(weights + fragment / 2 * warp_size * sizeof(Words));
#pragma unroll
        for (int strip = 0; strip < Config.warp_strips; ++strip) {
          mma<Config.type, Config.type>(&strips[strip].accumulators[0][fragment * 4], windows[strip], &pair[0]);
          mma<Config.type, Config.type>(&strips[strip].accumulators[0][fragment * 4 + 4], windows[strip], &pair[2]);
        }
      }
      offsets += Config.offset_bytes_per_step;
      weights += Config.weight_bytes_per_step;
    }
  }

  // Without the padding, for the window at `w` and `h` of an image.
  static KREG_DEVICE float exact_sum(const Params& params, Origin window, int column) {
    float sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < params.taps && !isnan(sum); ++tap) {
      const auto [down, across] = params.filter_width.divide(tap);
      const uint32_t w = window.w * params.w.stride - params.w.pad + across * params.w.dilation;
      const uint32_t h = window.h * params.h.stride - params.h.pad + down * params.h.dilation;
      if (w >= params.w.size || h >= params.h.size) continue;
      const Pixel pixel = load_pixel(params, params.images, window.image, h * params.w.size + w, true);
      const Pixel weights =
          load_pixel(params, params.filters, column, params.flipped ? params.taps - 1 - tap : tap, true);
#pragma unroll
      for (int bit = 0; bit < Config.max_pixel_bytes * 8; bit += bits) {
        sum = fmaf(to_float<Config.type>(pixel[bit / 32] >> bit % 32),
                   to_float<Config.type>(weights[bit / 32] >> bit % 32), sum);
      }
    }
    return sum;
  }

  // The strips move up instead of being indexed, so that the epilogue's code stands here once.
  static KREG_DEVICE void finish(const Params& params, int warp, Origin origin, int first_column,
                                 Strip (&strips)[Config.warp_strips]) {
    Epilogue<Strip, StoreConfig{Config.type}> epilogue(params.epilogue, shared(warp * staging_buffer_bytes));
    const int first = origin.h + warp * Config.warp_strips;
    const Cell extent{params.epilogue.rows - origin.w, params.epilogue.columns - first_column};
    bool spoiled = false;
    if constexpr (!is_integer(Config.type)) spoiled = met_non_finite<Factor::b>(strips[0], extent);
#pragma unroll 1
    for (int h = first; h < min(first + Config.warp_strips, params.epilogue.inner_batches); ++h) {
      const WarpPlace place{.batch = {origin.image, h}, .row = origin.w, .column = first_column};
      if constexpr (!is_integer(Config.type)) {
        if (spoiled) [[unlikely]] {
          replace_nans(strips[0], extent, [&](Cell cell) {
            return exact_sum(params, {origin.w + cell.row, h, origin.image}, first_column + cell.column);
          });
        }
      }
      epilogue.finish(place, epilogue.prepare(place), strips[0]);
#pragma unroll
      for (int strip = 1; strip < Config.warp_strips; ++strip) strips[strip - 1] = strips[strip];
    }
  }
};

}  // namespace kreg
