// The forms of configs/plugins/conv.toml.
#pragma once

#include "common/helpers/rows.hpp"
#include "common/host/table.hpp"
#include "conv/helpers/params.hpp"
#include "conv/overlap_add/params.hpp"
#include "conv/patch/params.hpp"
#include "conv/portable/params.hpp"
#include "conv/stem/params.hpp"
#include "conv/wgmma/params.hpp"

namespace kreg {

extern const Rows<WgmmaConfig> gather_wgmma_rows;
extern const Rows<WgmmaConfig> wgrad_wgmma_rows;
extern const Rows<PortableConfig> gather_portable_rows;
extern const Rows<PortableConfig> wgrad_portable_rows;
extern const Rows<PatchConfig> patch_rows;
extern const Rows<StemConfig> stem_rows;

extern const Rows<NoConfig> rearrange_rows;
extern const Rows<NoConfig> sum_windows_rows;
extern const Rows<NoConfig> unpack_filter_rows;
extern const Rows<FinishConfig> overlap_add_rows;

}  // namespace kreg
