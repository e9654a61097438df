/* A convolution on the CPU, through the C API: sums of 2 x 2 windows over a 3 x 3 image. */
#include <kreg/kreg.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kreg_status status) {
  if (status == KREG_OK) return;
  fprintf(stderr, "%s\n", kreg_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  _Alignas(16) const float image[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  _Alignas(16) const float filter[4] = {1, 1, 1, 1};
  _Alignas(16) float out[4] = {0};

  kreg_problem conv;
  kreg_problem_init(&conv, sizeof conv);
  conv.op = KREG_OP_CONV;
  conv.type = KREG_TYPE_F32;
  conv.n = conv.c = conv.k = 1;
  conv.size[0] = conv.size[1] = 3;
  conv.filter[0] = conv.filter[1] = 2;

  kreg_registry* registry;
  kreg_device device = {.struct_size = sizeof device};
  kreg_plan* plan;
  check(kreg_registry_open(NULL, &registry));
  check(kreg_device_find("cpu", &device));
  check(kreg_plan_create(registry, &conv, &device, &plan));

  const kreg_candidate* chosen = kreg_plan_candidate(plan);
  void* workspace = malloc(chosen->workspace_bytes);
  const kreg_operands operands = {.struct_size = sizeof operands, .a = image, .b = filter, .out = out};
  check(kreg_plan_run(plan, &operands, workspace, chosen->workspace_bytes, NULL));
  printf("%s: %g %g / %g %g\n", chosen->kernel, out[0], out[1], out[2], out[3]);

  free(workspace);
  kreg_plan_destroy(plan);
  kreg_registry_close(registry);
  return out[0] == 12 && out[1] == 16 && out[2] == 24 && out[3] == 28 ? EXIT_SUCCESS : EXIT_FAILURE;
}
