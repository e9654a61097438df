// The epilogue of grouped and gated products. A tile's rows end with its group's, and with a gate it gives half as many
// columns. Beside that it has only scales, a bias and an activation. epilogue.cuh has the contract.
//
// The kernel's own type leaves by TMA, in straight code, if it is gated or has no activation. All else takes a loop
// over narrow pieces, which stores straight from the registers. So does a group that ends within the output's first
// strip, since no RowWindow fits there.
#pragma once

#include "common/device/epilogue/backlog.cuh"
#include "common/device/epilogue/scaling.cuh"
#include "common/device/scheduler/groups.hpp"

namespace kreg {

using GroupPlace = InGroup<WarpPlace>;

template <class Tile, StoreConfig Config, bool AlwaysGates = false>
class GatingEpilogue {
 public:
  using Prepared = Scaling<Tile>;
  static_assert(!Config.tma || Tile::strips == 1, "a RowWindow is one strip high");

  KREG_DEVICE GatingEpilogue(const EpilogueParams& params, uint32_t staging)
      : params_(params), staging_(staging), backlog_(staging) {}

  KREG_DEVICE void resume() {
    backlog_.start_flush(params_);
    if constexpr (Config.narrow_inputs) backlog_.end_flush(params_);  // their multiplier soon needs every register
  }

  KREG_DEVICE Prepared prepare(const GroupPlace& place) {
    if constexpr (Config.tma && !Config.narrow_inputs) backlog_.end_flush(params_);
    Prepared scaling{};
    if (params_.fast.fetches && exists(place)) scaling.prepare(params_, place, params_.gating);
    return scaling;
  }

  // All that the direct path lacks lies in one block, since each jump over code misses the instruction cache.
  KREG_DEVICE void finish(const GroupPlace& place, const Prepared& scaling, Tile& tile) {
    if (!Config.tma || !is_direct()) {
      if (!exists(place)) return skip();
      scaling.apply_all(params_, tile);
      if (!Config.tma || params_.store != StoreMode::boxes || in_window(place).batch.inner < 0) {
        finish_in_pieces(place, tile);
        return skip();
      }
      if constexpr (Config.tma) {
        if (params_.activation == KREG_ACTIVATION_GELU)
          return store_gated(place, tile,
                             [](float& first, float& second) { first = gelu(first), second = gelu(second); });
      }
    }
    if constexpr (Config.tma) finish_directly(place, scaling, tile);
  }

  KREG_DEVICE bool is_direct() const { return params_.fast.path == Path::direct; }

  KREG_DEVICE void finish_directly(const GroupPlace& place, const Prepared& /*scaling*/, Tile& tile) {
    if constexpr (!AlwaysGates) {
      if (!gates())
        return backlog_.store(params_, in_window(place), Conversion<Tile, Config, Config.type>::to_pairs(tile));
    }
    const Logistic<float> logistic(params_.activation);
    store_gated(place, tile, [&](float& first, float& second) { logistic.apply_to_pair(first, second); });
  }

  KREG_DEVICE void skip() { backlog_.clear(); }

  // Shared memory must outlive the copies that read it.
  KREG_DEVICE void drain() {
    backlog_.start_flush(params_);
    backlog_.end_flush(params_);
    wait_for_box_stores<0>();
  }

 private:
  // Unlike a WarpTile, it may have an odd number of pieces.
  struct Half {
    using Sum = float;
    static constexpr int strips = 1, columns = Tile::columns / 2, pitch = Tile::pitch;
    static constexpr int per_strip = Tile::per_strip / 2;
    float accumulators[strips][per_strip];
  };

  static constexpr int piece_columns = 16;
  static constexpr int pieces_per_strip = Tile::columns / piece_columns;
  static constexpr int per_piece = Tile::per_strip / pieces_per_strip;
  using Piece = Vector<float, per_piece>;

  KREG_DEVICE bool gates() const { return AlwaysGates || params_.gating.exists(); }

  KREG_DEVICE bool exists(const GroupPlace& place) const {
    return place.row < place.end_row && place.column < params_.columns;
  }

  KREG_DEVICE int in_output(int columns) const { return gates() ? columns / 2 : columns; }

  // As the output's tensor map counts.
  KREG_DEVICE WarpPlace in_window(const GroupPlace& place) const {
    const RowWindow window = RowWindow::before(place.end_row, place.row, min(params_.rows, strip_rows));
    return {.batch = {params_.out.view.outer_stride != 0 ? place.batch.outer : 0, window.slide},
            .row = window.row,
            .column = in_output(place.column)};
  }

  template <class ActivatePair>
  KREG_DEVICE void store_gated(const GroupPlace& place, const Tile& tile, ActivatePair activate_pair) {
    const float* gates = tile.accumulators[0];
    const float* partners = gates + Half::per_strip;
    Half gated;
#pragma unroll
    for (int i = 0; i < Half::per_strip; i += 2) {
      float first = gates[i], second = gates[i + 1];
      activate_pair(first, second);
      gated.accumulators[0][i] = first * partners[i];
      gated.accumulators[0][i + 1] = second * partners[i + 1];
    }
    const auto converted = Conversion<Half, Config, Config.type>::to_pairs(gated);
    if constexpr (AlwaysGates) {
      backlog_.store(params_, in_window(place), converted);
    } else {
      ChunkStore<Half, Config>::store_boxes(params_, in_window(place), staging_, converted);
      skip();
    }
  }

  static KREG_DEVICE Piece piece_of(const Tile& tile, int strip, int number) {
    Piece piece;
#pragma unroll
    for (int i = 0; i < per_piece; ++i) piece[i] = tile.accumulators[strip][number * per_piece + i];
    return piece;
  }

  KREG_DEVICE void finish_in_pieces(const GroupPlace& place, const Tile& tile) const {
    constexpr int partner = pieces_per_strip / 2;
    const float out_scale = params_.on_device.out_scale.times(1.0F);
#pragma unroll 1
    for (uint32_t index = 0; index < Tile::strips * pieces_per_strip; ++index) {
      const int number = index % pieces_per_strip;
      const Cell origin{place.row + static_cast<int>(index / pieces_per_strip) * Tile::pitch,
                        in_output(place.column) + number * piece_columns};
      if (number >= in_output(pieces_per_strip) || origin.row >= place.end_row) continue;
      Piece values, partners;
      with_constant<Tile::strips * pieces_per_strip>(index, [&](int known) {
        values = piece_of(tile, known / pieces_per_strip, known % pieces_per_strip);
        partners = piece_of(tile, known / pieces_per_strip, known % partner + partner);
      });
      values = activate(params_.activation, params_.slope.f32, values);
#pragma unroll
      for (int i = 0; i < per_piece; ++i) values[i] = values[i] * (gates() ? partners[i] : 1.0F) * out_scale;
      store(place, origin, values);
    }
  }

  KREG_DEVICE void store(const GroupPlace& place, Cell origin, const Piece& values) const {
    const kreg_type type = params_.out.type;
    if (type == KREG_TYPE_F32) {
      return store_pairs<uint32_t>(place, origin, values, [](float first, float second) {
        return uint2{__float_as_uint(first), __float_as_uint(second)};
      });
    }
    store_pairs<uint16_t>(place, origin, values, [type](float first, float second) {
      return type == KREG_TYPE_F16 ? pair_from_floats<KREG_TYPE_F16>(first, second)
                                   : pair_from_floats<KREG_TYPE_BF16>(first, second);
    });
  }

  template <class Element, class Convert>
  KREG_DEVICE void store_pairs(const GroupPlace& place, Cell origin, const Piece& values, Convert convert) const {
    const View& view = params_.out.view;
    const Cell own = accumulator_cell(lane_index(), 0);
    const Cell first{origin.row + own.row, origin.column + own.column};
    const Cell left{place.end_row - first.row, in_output(params_.columns) - first.column};
    const bool aligned = params_.store == StoreMode::vectors;
    Element* start = static_cast<Element*>(params_.out.data) + times(place.batch.outer, view.outer_stride) +
                     times(first.row, view.row_strides[0]) + times(first.column, view.column_stride);
#pragma unroll
    for (int i = 0; i < per_piece; i += 2) {
      const Cell cell = accumulator_cell(0, i);
      const auto has = [&](int column) { return cell.row < left.row && cell.column + column < left.column; };
      Element* to = start + cell.row * view.row_strides[0] + cell.column * view.column_stride;
      const auto pair = convert(values[i], values[i + 1]);
      const auto elements = bits_as<Vector<Element, 2>>(pair);
      store_if(aligned && has(0), to, pair);
      store_if(!aligned && has(0), to, elements[0]);
      store_if(!aligned && has(1), to + view.column_stride, elements[1]);
    }
  }

  const EpilogueParams& params_;
  uint32_t staging_;
  Backlog<std::conditional_t<AlwaysGates, Half, Tile>, Config> backlog_;
};

}  // namespace kreg
