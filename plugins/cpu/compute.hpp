// gemm, conv and dwconv on the CPU.
#pragma once

#include "common/sdk/compute.hpp"

#define KREG_CPU_TYPES "f16,bf16,f32,f64,s8,u8,s32"
#define KREG_KEYS_CPU_COMPUTE                                                                                     \
  " op=gemm,conv,dwconv type=f16,bf16,tf32,f32,f64,s8,u8,e4m3,e5m2"                                               \
  " pass=fprop,dgrad,wgrad multiplier mask pointer_arrays align fast_accum split_k split_mode=parallel,serial"    \
  " acc_type=f16,f32,f64,s32 b_type=tf32,e4m3,e5m2,u4,e2m1,nf4," KREG_CPU_TYPES " c_type=" KREG_CPU_TYPES         \
  " out_type=" KREG_CPU_TYPES " bias=" KREG_CPU_TYPES                                                             \
  " scale_type group_size group_columns group_offset gate ragged a_rows"                                          \
  " a_layout=row,col b_layout=row,col,tiled layout=nchw,nhwc out_layout=row,col,nchw,nhwc" KREG_KEYS_GEMM_STORAGE \
      KREG_KEYS_CONV_SHAPE KREG_KEYS_EPILOGUE

namespace kreg::cpu {

struct Compute {
  static const kreg_kernel_info* kernel_at(size_t index);
  static void offer(const kreg_problem& problem, const kreg_device& device, Offers& offers);
  static std::unique_ptr<Plan> plan(const kreg_problem& problem, const kreg_device& device,
                                    const kreg_candidate& candidate);
  static std::string describe(const kreg_candidate& candidate);
};

}  // namespace kreg::cpu
