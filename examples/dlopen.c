/* A host that does not link kreg, and so also starts without it: it opens the core at run time, and asks which kernel
   would serve a product. The argument is the library's path, if the loader cannot find it by name. */
#include <dlfcn.h>
#include <kreg/kreg.h>
#include <stdio.h>
#include <stdlib.h>

static void* find(void* library, const char* name) {
  void* function = library != NULL ? dlsym(library, name) : NULL;
  if (function != NULL) return function;
  fprintf(stderr, "%s\n", dlerror());
  exit(EXIT_FAILURE);
}

/* A function of kreg.h, with its declared type. */
#define KREG(library, name) (__extension__(__typeof__(&kreg_##name)) find(library, "kreg_" #name))

int main(int argc, char** argv) {
  void* core = dlopen(argc > 1 ? argv[1] : "libkreg.so.0", RTLD_NOW | RTLD_LOCAL);

  kreg_problem gemm;
  KREG(core, problem_init)(&gemm, sizeof gemm);
  gemm.type = KREG_TYPE_F32;
  gemm.m = gemm.n = gemm.k = 64;

  kreg_registry* registry = NULL;
  kreg_device device = {.struct_size = sizeof device};
  kreg_plan* plan = NULL;
  kreg_status status = KREG(core, registry_open)(NULL, &registry);
  if (status == KREG_OK) status = KREG(core, device_find)("cpu", &device);
  if (status == KREG_OK) status = KREG(core, plan_create)(registry, &gemm, &device, &plan);
  if (status == KREG_OK) {
    printf("%s\n", KREG(core, plan_candidate)(plan)->kernel);
  } else {
    fprintf(stderr, "%s\n", KREG(core, last_error)());
  }
  KREG(core, plan_destroy)(plan);
  KREG(core, registry_close)(registry);
  return status == KREG_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
