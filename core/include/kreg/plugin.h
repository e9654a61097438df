/* The whole contract between the core and a plugin. A plugin does not link the core, and exports one symbol:
   kreg_plugin_entry. Its functions are called from many threads at once, and no exception may leave them. */
#ifndef KREG_PLUGIN_H
#define KREG_PLUGIN_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KREG_PLUGIN_ABI 1

/* What the core lends to plugins. Lives as long as the process. */
typedef struct kreg_host {
  size_t struct_size;
  /* Copies the reason for the failure that this thread is about to return. */
  void (*set_error)(const char* message);
  /* A CUDA driver function by its exported name, such as "cuMemsetD32Async"; null if there is none. */
  void* (*cuda_symbol)(const char* name);
} kreg_host;

/* Collects a plugin's candidates. The core copies each one, but not its kernel name, which must be static. */
typedef struct kreg_offers {
  size_t struct_size;
  void* context;
  void (*add)(void* context, const kreg_candidate* candidate);
} kreg_offers;

/* Problems arrive valid and resolved, with a non-empty output, and use only what `keys` declares. */
typedef struct kreg_compute {
  size_t struct_size;

  /* Every kernel for every architecture, trimmed ones too, as static data; null past the last. */
  const kreg_kernel_info* (*kernel_at)(size_t index);

  /* Adds every way to serve the problem, or returns KREG_UNSUPPORTED with the reason. A pure function of its
     arguments, which sees only the class of each scalar. The core applies `kernel`, `variant` and `max_workspace`. */
  kreg_status (*offer)(const kreg_problem* problem, const kreg_device* device, const kreg_offers* offers);

  /* Loads all that an offered candidate needs. On a GPU, this and `run` are called with a context of the device
     current. The arguments live only for the call. */
  kreg_status (*plan)(const kreg_problem* problem, const kreg_device* device, const kreg_candidate* candidate,
                      void** plan);

  /* The operands are checked, unused ones are null, and `scalars` is set. A scalar is 0 or 1 if the problem's was;
     alpha and beta are 0 only then; with an s32 output they are whole exactly if the problem's were. */
  kreg_status (*run)(const void* plan, const kreg_operands* operands, void* workspace, void* stream);
  void (*destroy)(void* plan);

  /* Optional: a variant in a few words, cut to `capacity` as snprintf does. */
  void (*describe)(const kreg_candidate* candidate, char* text, size_t capacity);

  /* Optional, unless a candidate has a w_format. Called as `run` is, with checked pointers. */
  kreg_status (*prepare_weights)(const void* plan, const void* weights, void* prepared, void* stream);
} kreg_compute;

typedef struct kreg_plugin {
  size_t struct_size;
  uint32_t abi; /* KREG_PLUGIN_ABI */
  const char* name;
  /* The keys it understands, each enumeration with its values: "op=gemm type=f16,bf16 m n k alpha". The core
     declines for it a problem that moves another key off its default, or that holds another value. */
  const char* keys;
  /* At least one of the two. The second is declared in communicator_plugin.h. */
  const kreg_compute* compute KREG_DEFAULT(nullptr);
  const struct kreg_communicator_interface* communicator KREG_DEFAULT(nullptr);
} kreg_plugin;

/* Returns static data. May be called more than once, and must not start CUDA. */
KREG_API const kreg_plugin* kreg_plugin_entry(const kreg_host* host);

#ifdef __cplusplus
}
#endif
#endif
