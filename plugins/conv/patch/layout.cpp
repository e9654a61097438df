#include "conv/patch/layout.hpp"

#include <bit>

#include "conv/portable/units.hpp"

namespace kreg {
namespace {

constexpr int panels = PatchConfig::panels;
constexpr int panel_columns = PatchConfig::panel_columns;
constexpr int max_units = 2 * PatchConfig::max_steps;
constexpr int line_bytes = 128;

using Box = std::array<int64_t, max_row_digits>;

int64_t product(const Box& box) { return box[0] * box[1] * box[2] * box[3]; }

// Of a digit below `size`, and its guard.
int digit_bits(int64_t size) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1))) + 1; }

RowRadix radix_of(const Box& sizes) {
  return {spatial_axes, {Divisor(sizes[0]), Divisor(sizes[1]), Divisor(sizes[2])}};
}

// Returns how many panels are in use. The others lie past the last column.
int assign_panels(const Lowering& lowering, const Part& part, PatchParams& params) {
  const int64_t per_product = ceil_div(part.output.columns, panel_columns);
  const int64_t w_phases = part.phases[0];
  const int64_t per_set = std::min<int64_t>(per_product, panels);
  params.groups = static_cast<int>(lowering.groups);
  params.merge_shift = std::countr_zero(static_cast<uint64_t>(lowering.groups_per_unit));
  params.group_columns = Divisor(lowering.matrices.extent);
  params.groups_per_set = static_cast<int>(std::min(panels / per_set, lowering.groups));
  params.sets_per_group = Divisor(ceil_div(per_product, panels));
  params.sets = Divisor(ceil_div(lowering.groups, params.groups_per_set) * params.sets_per_group.value());
  params.slot_columns = static_cast<int>(std::min<int64_t>(part.output.columns, panel_columns));

  const auto used = static_cast<int>(per_set * params.groups_per_set * volume(part.phases));
  for (int number = 0; number < panels; ++number) {
    const auto which = static_cast<int>(number / per_set);
    Panel& panel = params.panels[number];
    panel.column = static_cast<int>(number < used ? number % per_set * panel_columns : part.output.columns);
    if (number >= used) continue;
    if (lowering.groups > 1) panel.group = static_cast<uint8_t>(which);
    if (volume(part.phases) > 1) {
      panel.w_phase = static_cast<uint8_t>(which % w_phases);
      panel.h_phase = static_cast<uint8_t>(which / w_phases);
    }
    const BatchIndex first_short = part.output.missing_rows.from;
    panel.short_axes = (panel.w_phase >= first_short.inner ? 1 : 0) | (panel.h_phase >= first_short.outer ? 2 : 0);
  }
  return used;
}

class BoxChooser {
 public:
  BoxChooser(const Lowering& lowering, const Part& part, int pixel_pitch) : pixel_pitch_(pixel_pitch) {
    for (int axis = 0; axis < spatial_axes; ++axis) {
      rows_.at(axis) = part.rows.at(axis);
      strides_.at(axis) = part.windows.axes[axis].stride;
      reach_.at(axis) = part.span(axis).reach;
    }
    rows_[3] = lowering.images.sizes[3];
  }

  [[nodiscard]] const Box& rows() const { return rows_; }
  [[nodiscard]] const Box& strides() const { return strides_; }

  [[nodiscard]] Box patch(const Box& box) const {
    Box patch{};
    for (size_t i = 0; i < box.size(); ++i) patch.at(i) = (box.at(i) - 1) * strides_.at(i) + reach_.at(i) + 1;
    return patch;
  }

  [[nodiscard]] Box tiles(const Box& box) const {
    Box tiles{};
    for (size_t i = 0; i < box.size(); ++i) tiles.at(i) = ceil_div(rows_.at(i), box.at(i));
    return tiles;
  }

  // Puts the first window of a row in the bank where one more of the row before would be.
  [[nodiscard]] int row_padding(const Box& box) const {
    constexpr int banks = 8;
    const int64_t row = patch(box)[0] * pixel_pitch_;
    for (int padding = 0; padding < banks && box[0] % banks != 0 && box[1] > 1; ++padding) {
      if (((row + padding) * strides_[1] - box[0] * strides_[0] * pixel_pitch_) % banks == 0) return padding;
    }
    return 0;
  }

  // Weighs the windows that tiles waste against the pixels that they load twice. The patch and its PatchPixels get
  // `room` bytes.
  [[nodiscard]] std::optional<Box> best(int64_t windows, int64_t room) const {
    constexpr double pixels_per_window = 6;
    constexpr int64_t most_bands = 4;
    std::optional<Box> best;
    double least = 0;
    const auto weigh = [&](Box box) {
      box[3] = evened(rows_[3], windows / product(box));
      const Box sides = patch(box);
      double pixels = 1;
      int bits = 0;
      for (const int64_t side : sides) pixels *= static_cast<double>(side), bits += digit_bits(side);
      if (bits > PatchPixel::digit_bits) return;
      const double units = pixel_pitch_ + row_padding(box) / static_cast<double>(sides[0]);
      const double cost =
          static_cast<double>(product(tiles(box))) * (pixels_per_window * static_cast<double>(windows) + pixels);
      if (pixels * (units * unit_bytes + sizeof(PatchPixel)) <= static_cast<double>(room) && (!best || cost < least))
        best = box, least = cost;
    };
    for (int64_t width = 8; width <= windows && (width == 8 || width < 2 * rows_[0]); width *= 2) {
      for (int64_t depth = 1; depth < 2 * rows_[2] && width * depth <= windows; depth *= 2) {
        const Box line{evened(rows_[0], width), 1, evened(rows_[2], depth), 1};
        // Bands of several images may fill a tile better than all the rows of one.
        const int64_t height = std::min(windows / product(line), rows_[1]);
        for (int64_t bands = 1; bands <= std::min({most_bands, rows_[3], height}); ++bands)
          weigh({line[0], evened(rows_[1], ceil_div(height, bands)), line[2], 1});
      }
    }
    return best;
  }

 private:
  int pixel_pitch_;
  Box rows_{}, strides_{1, 1, 1, 1}, reach_{};
};

void set_box(const BoxChooser& chooser, const Box& box, PatchParams& params) {
  const Box patch = chooser.patch(box);
  params.tiles = radix_of(chooser.tiles(box));
  params.box = radix_of(box);
  params.patch = radix_of(patch);
  params.tile_count = static_cast<int>(product(chooser.tiles(box)));
  params.patch_pixels = static_cast<int>(product(patch));
  params.row_pitch = Divisor(patch[0] * params.pixel_pitch.value() + chooser.row_padding(box));
  for (int digit = 0, shift = 0; digit < max_row_digits; ++digit) {
    params.box_sizes[digit] = static_cast<int>(box.at(digit));
    params.patch_sizes[digit] = static_cast<int>(patch.at(digit));
    params.rows[digit] = static_cast<int>(chooser.rows().at(digit));
    params.strides[digit] = static_cast<int>(chooser.strides().at(digit));
    params.digit_shifts[digit] = shift;
    shift += digit_bits(patch.at(digit));
    params.guards |= 1U << (shift - 1);
  }
}

// Every unit that some panel meets. Its place in the patch is known only once the box is.
class UnitList {
 public:
  struct Entry {
    Point tap;  // from the lowest
    int group;
    PatchUnit unit;
  };

  // False if there is no room.
  bool add(Point tap, int group, int channel_unit, int panel, int tap_number) {
    Entry* entry = std::find_if(begin(), end(), [&](const Entry& other) {
      return other.tap == tap && other.group == group && other.unit.channel_unit == channel_unit;
    });
    if (entry == end()) {
      if (count_ == max_units) return false;
      entries_.at(count_++) = {tap, group, {.channel_unit = static_cast<uint8_t>(channel_unit)}};
    }
    entry->unit.panels |= 1U << panel;
    entry->unit.taps |= static_cast<uint32_t>(tap_number) << 8 * panel;
    return true;
  }

  Entry* begin() { return entries_.data(); }
  Entry* end() { return entries_.data() + count_; }

 private:
  std::array<Entry, max_units> entries_;
  int count_ = 0;
};

bool list_units(const Part& part, const PatchParams& params, int used_panels, UnitList& list) {
  const Point to_lowest{-params.lowest[0], -params.lowest[1], -params.lowest[2]};
  for (int number = 0; number < used_panels; ++number) {
    const Panel& panel = params.panels[number];
    const PhaseTaps taps(part.windows, {panel.h_phase, panel.w_phase});
    for (int index = 0; index < taps.count(); ++index) {
      const WindowTap tap = taps.step(index).tap;
      for (int unit = 0; unit < params.pixel_units.value() / params.groups_per_set; ++unit) {
        if (!list.add(tap.offset + to_lowest, panel.group, unit, number, tap.number)) return false;
      }
    }
  }
  return true;
}

// Calls `visit` with each unit's step and half: units pair up if they meet the same panels. Returns the count of
// steps.
template <class Visit>
int pair_units(UnitList& list, Visit visit) {
  int steps = 0;
  for (int met = 1; met < 1 << panels; ++met) {
    int count = 0;
    for (const UnitList::Entry& entry : list) {
      if (entry.unit.panels == met) visit(entry, steps + count / 2, count % 2), ++count;
    }
    steps += ceil_div(count, 2);
  }
  return steps;
}

}  // namespace

Abilities patch_abilities(const ConvProblem& problem) {
  const ConvShape geometry(problem);
  const int64_t panels_needed = ceil_div(problem.c, panel_columns) * geometry.stride[0] * geometry.stride[1];
  return {.merges_phases = problem.groups == 1 && panels_needed <= panels, .cuts_units = true, .merges_groups = true};
}

std::optional<PatchLayout> PatchLayout::of(const Lowering& lowering, const Part& part, int warps, int shared_limit) {
  const int64_t group_units = ceil_div(bytes_of(lowering.images.type, lowering.images.channels), unit_bytes);
  if (lowering.matrices.taps > UINT8_MAX || group_units * part.taps > max_units * volume(part.phases) ||
      group_units > max_units || !offsets_fit(lowering, part)) {
    return {};
  }
  PatchLayout layout{.warps = warps,
                     .resident_warps = PatchConfig{lowering.images.type}.min_blocks() * PatchConfig::max_warps};
  PatchParams& params = layout.params;
  params.images = unit_images(lowering.images, part);
  params.filters = unit_filters(lowering.matrices);
  const int used_panels = assign_panels(lowering, part, params);
  params.pixel_units = Divisor(group_units * params.groups_per_set);
  if (params.pixel_units.value() > warps * warp_size) return {};
  const int64_t pixel_bytes = bytes_of(lowering.images.type, lowering.images.channels);
  params.last_unit_bytes = lowering.images.folded ? static_cast<int>((pixel_bytes - 1) % unit_bytes + 1) : unit_bytes;
  params.pixel_pitch = Divisor(params.pixel_units.value() | 1);
  for (int axis = 0; axis < spatial_axes; ++axis) {
    params.lowest[axis] = part.span(axis).lowest;
    params.sizes[axis] = part.windows.axes[axis].size;
  }
  params.sizes[3] = static_cast<int>(lowering.images.sizes[3]);

  UnitList list;
  if (!list_units(part, params, used_panels, list)) return {};
  params.steps = pair_units(list, [&](const UnitList::Entry& entry, int /*step*/, int half) {
    if (half == 0) layout.slots += std::popcount(entry.unit.panels);
  });
  params.windows_offset = warps * staging_buffer_bytes;
  params.terms_offset = params.windows_offset + warps * static_cast<int>(sizeof(PatchWindows));
  params.weights_offset = params.terms_offset + static_cast<int>(sizeof(float) * 2 * panels * panel_columns);
  params.pixels_offset = params.weights_offset + layout.slots * params.slot_bytes();

  // PatchPixel has only so many bits for a place.
  shared_limit = std::min(shared_limit, unit_bytes << (32 - PatchPixel::digit_bits));
  const BoxChooser chooser(lowering, part, params.pixel_pitch.value());
  const std::optional<Box> box = chooser.best(int64_t{warps} * PatchConfig::warp_windows,
                                              shared_limit - params.pixels_offset - line_bytes - unit_bytes);
  if (!box || params.steps > PatchConfig::max_steps) return {};
  set_box(chooser, *box, params);
  params.patch_offset =
      round_up(params.pixels_offset + params.patch_pixels * static_cast<int>(sizeof(PatchPixel)), line_bytes);
  params.zeros_offset = params.patch_offset + params.place({}, params.patch_sizes[3]) * unit_bytes;
  layout.shared_bytes = params.zeros_offset + unit_bytes;

  pair_units(list, [&](const UnitList::Entry& entry, int step, int half) {
    PatchUnit& unit = params.units[step][half] = entry.unit;
    unit.offset = static_cast<uint16_t>(params.place(entry.tap, 0) + entry.group * group_units + unit.channel_unit);
    params.step_ends[unit.panels] = static_cast<uint8_t>(step + 1);
    params.met_sets |= 1U << unit.panels;
  });
  for (unsigned met = 1; met < 1U << panels; ++met) {
    params.step_ends[met] = std::max(params.step_ends[met], params.step_ends[met - 1]);
    params.slot_ends[met] = static_cast<uint16_t>(
        params.slot_ends[met - 1] + (params.step_ends[met] - params.step_ends[met - 1]) * std::popcount(met));
  }
  return layout;
}

}  // namespace kreg
