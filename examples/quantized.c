/* Imports weights in GGUF's Q8_0, and multiplies a row of ones by them on the CPU. */
#include <kreg/weights.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kreg_status status) {
  if (status == KREG_OK) return;
  fprintf(stderr, "%s\n", kreg_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  /* Two outputs of 32 inputs. Each block is an f16 scale, here 1 and 0.5, and then 32 codes. */
  const int8_t blocks[2][34] = {{0x00, 0x3c, 1, 2, 3}, {0x00, 0x38, -8}};
  const kreg_tensor data = {sizeof data, "data", blocks, sizeof blocks, KREG_TYPE_U8, 2, {2, 34}};
  const kreg_weights_source source = {
      .struct_size = sizeof source, .format = "q8_0", .tensors = &data, .tensor_count = 1};
  const kreg_weights* weights;
  check(kreg_weights_import(&source, &weights));

  kreg_problem product;
  kreg_problem_init(&product, sizeof product);
  product.type = KREG_TYPE_F32;
  product.m = 1;
  check(kreg_weights_set_keys(weights, &product));

  _Alignas(16) float x[32], y[2];
  for (int i = 0; i < 32; ++i) x[i] = 1;
  /* For a GPU, copy the weights' arrays to it first. */
  const kreg_operands operands = {.struct_size = sizeof operands,
                                  .a = x,
                                  .b = weights->b,
                                  .b_group_scales = weights->b_group_scales,
                                  .b_group_offsets = weights->b_group_offsets,
                                  .col_scale = weights->col_scale,
                                  .out = y};
  kreg_registry* registry;
  kreg_device device = {.struct_size = sizeof device};
  check(kreg_registry_open(NULL, &registry));
  check(kreg_device_find("cpu", &device));
  static _Alignas(16) char workspace[1 << 16];
  check(kreg_registry_run(registry, &product, &device, &operands, workspace, sizeof workspace, NULL));
  printf("%g %g\n", y[0], y[1]);

  kreg_registry_close(registry);
  kreg_weights_destroy(weights);
  return y[0] == 6 && y[1] == -4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
