// The forms of configs/plugins/conv.toml.
#pragma once

#include "common/device/helpers/rows.hpp"
#include "common/sdk/table.hpp"
#include "conv/params/direct.hpp"
#include "conv/params/grouped.hpp"
#include "conv/params/helpers.hpp"
#include "conv/params/narrow.hpp"
#include "conv/params/overlap_add.hpp"
#include "conv/params/patch.hpp"
#include "conv/params/planes.hpp"
#include "conv/params/pointwise.hpp"
#include "conv/params/portable.hpp"
#include "conv/params/stem.hpp"
#include "conv/params/wgmma.hpp"

namespace kreg {

extern const Rows<WgmmaConfig> gather_wgmma_rows;
extern const Rows<WgmmaConfig> wgrad_wgmma_rows;
extern const Rows<PortableConfig> gather_portable_rows;
extern const Rows<PortableConfig> wgrad_portable_rows;
extern const Rows<PortableConfig> wgrad_planes_rows;
extern const Rows<PatchConfig> patch_rows;
extern const Rows<StemConfig> stem_rows;
extern const Rows<PointwiseConfig> pointwise_rows;
extern const Rows<NarrowConfig> narrow_rows;
extern const Rows<GroupedConfig> grouped_rows;
extern const Rows<DirectConvConfig> direct_rows;

extern const Rows<NoConfig> sum_windows_rows;
extern const Rows<NoConfig> unpack_filter_rows;
extern const Rows<FinishConfig> overlap_add_rows;

}  // namespace kreg
