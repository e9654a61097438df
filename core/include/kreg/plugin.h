/* The whole contract between the core and a plugin. A plugin does not link the core, and exports one symbol:
   kreg_plugin_entry. Its functions are called from many threads at once, and no exception may leave them. Their
   arguments stay the core's, and live only for the call. One that fails calls set_error first. A plugin's library is
   never unloaded. */
#ifndef KREG_PLUGIN_H
#define KREG_PLUGIN_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if older plugins can no longer be served. Structs that grow do not change it. */
#define KREG_PLUGIN_ABI 1

/* What the core lends to plugins, for any thread to call. Lives as long as the process. */
typedef struct kreg_host {
  size_t struct_size;
  /* Copies the reason for the failure that this thread is about to return. */
  void (*set_error)(const char* message);
  /* A CUDA driver function by its exported name, such as "cuMemsetD32Async"; null if there is none. */
  void* (*cuda_symbol)(const char* name);
} kreg_host;

/* Collects a plugin's candidates, on the thread that `offer` was called on. The core copies each one, but not its
   kernel's name, which must be static. */
typedef struct kreg_offers {
  size_t struct_size;
  void* context;
  void (*add)(void* context, const kreg_candidate* candidate);
} kreg_offers;

/* Serves gemm, conv and dwconv. Problems arrive valid and resolved, with a non-empty output, and use only what the
   plugin's `keys` declare. */
typedef struct kreg_compute_interface {
  size_t struct_size;

  /* Every kernel for every architecture, trimmed ones too, as static data; null past the last. */
  const kreg_kernel_info* (*kernel_at)(size_t index);

  /* Adds every way to serve the problem, or returns KREG_UNSUPPORTED with the reason. A pure function of its
     arguments and the costs, which sees only the class of each scalar. The core applies `kernel`, `variant` and
     `max_workspace`. */
  kreg_status (*offer)(const kreg_problem* problem, const kreg_device* device, const kreg_offers* offers);

  /* Loads all that an offered candidate needs. On a GPU, this and `run` are called with a context of the device
     current. The core holds `*plan` until it passes it to `destroy`. It may return KREG_UNSUPPORTED if the candidate
     does not fit the real device or context; the core then tries the next candidate. */
  kreg_status (*plan)(const kreg_problem* problem, const kreg_device* device, const kreg_candidate* candidate,
                      void** plan);

  /* The operands are checked, unused ones are null, and `scalars` is set. A scalar is 0 or 1 if the problem's was;
     alpha and beta are 0 only then; with an s32 output they are whole exactly if the problem's were.
     Threads may run one plan at once. On a GPU it only enqueues, and neither allocates nor synchronises. */
  kreg_status (*run)(const void* plan, const kreg_operands* operands, void* workspace, void* stream);

  /* Called with any context current, or none. What `run` enqueued or had captured must not need the plan. */
  void (*destroy)(void* plan);

  /* Optional: a variant in a few words, cut to `capacity` as snprintf does. */
  void (*describe)(const kreg_candidate* candidate, char* text, size_t capacity);

  /* Optional, unless a candidate has a w_format. Called as `run` is, with checked pointers. */
  kreg_status (*prepare_weights)(const void* plan, const void* weights, void* prepared, void* stream);

  /* Optional, all three or none: the constants of its estimates, which `kreg calibrate` fits to a device. The names are
     words such as "wgmma.start", and each has a positive value. Plugins that give the same name share that constant. */
  const char* cost_names KREG_DEFAULT(nullptr);
  const double* cost_values KREG_DEFAULT(nullptr);
  /* This thread's calls of `offer` and `plan` go by these values, one for each name, until it is given others. The core
     passes cost_values again afterwards. */
  void (*use_costs)(const double* values) KREG_DEFAULT(nullptr);
} kreg_compute_interface;

/* Static data, with all that it points to. */
typedef struct kreg_plugin {
  size_t struct_size;
  uint32_t abi;     /* KREG_PLUGIN_ABI */
  const char* name; /* as in its manifest */
  /* The keys it understands, each enumeration with its values: "op=gemm type=f16,bf16 m n k alpha". The core
     declines for it a problem that moves another key off its default, or that holds another value. */
  const char* keys;
  /* At least one of the two. The second is declared in communicator_plugin.h. */
  const kreg_compute_interface* compute KREG_DEFAULT(nullptr);
  const struct kreg_communicator_interface* communicator KREG_DEFAULT(nullptr);
} kreg_plugin;

/* Defined by the plugin. May be called more than once, and must not start CUDA. */
KREG_API const kreg_plugin* kreg_plugin_entry(const kreg_host* host);

#ifdef __cplusplus
}
#endif
#endif
