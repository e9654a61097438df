/* The C API for hosts: the programs that use kreg. Unless a function says otherwise:

   Threads    Any thread may call it, on shared handles too. A handle must not be in use while it is released.
   Arguments  They stay the caller's, and are needed only during the call. Only a stream or a context may be null.
   Handles    The caller owns what *_open and *_create yield, and releases it with *_close and *_destroy, which accept
              null. A failed call yields null.
   Results    A pointer that is returned belongs to kreg. Given a null handle, a getter returns null or 0.

   Nothing here exits, prints unless KREG_LOG asks, or leaves another CUDA context current. */
#ifndef KREG_KREG_H
#define KREG_KREG_H

#include <kreg/problem.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KREG_API __attribute__((visibility("default")))

/* ---- Errors and version ---- */

typedef enum kreg_status KREG_INT32 {
  KREG_OK,
  KREG_INVALID,       /* a bad argument, problem or file */
  KREG_UNSUPPORTED,   /* a valid problem that no kernel of this build serves */
  KREG_NO_DEVICE,     /* no driver, or no such GPU */
  KREG_DEVICE_ERROR,  /* the driver or a vendor library failed */
  KREG_OUT_OF_MEMORY, /* of the host or the device */
  KREG_INTERNAL,      /* a fault in kreg or in a plugin */
  KREG_TIMEOUT,       /* a rank of a communicator did not come */
  KREG_MISMATCH,      /* the ranks of a communicator disagree */
  KREG_ABORTED,       /* a rank gave its communicator up */
} kreg_status;

/* Why this thread's last failed call failed, or "". Valid until the thread fails again or ends. */
KREG_API const char* kreg_last_error(void);

/* The library's release, as "MAJOR.MINOR.PATCH". Static data. */
KREG_API const char* kreg_version(void);

/* ---- Problems ---- */

/* Each sets every default of its struct. Pass sizeof the struct. */
KREG_API void kreg_problem_init(kreg_problem* problem, size_t struct_size);
KREG_API void kreg_scalars_init(kreg_scalars* scalars, size_t struct_size);

/* Validates a problem and fills in every derived key. Spatial axes past `axes` become one element wide.
   `resolved` gets the struct_size and the strings of `problem`, and may be the same struct. */
KREG_API kreg_status kreg_problem_resolve(const kreg_problem* problem, kreg_problem* resolved);

/* Writes `op`, `type` and the fewest other `key=value` words that read back as this problem, cut to `capacity` as
   snprintf does. `words` may be null if `capacity` is 0. `length`, unless null, gets the uncut length. */
KREG_API kreg_status kreg_problem_to_words(const kreg_problem* problem, char* words, size_t capacity, size_t* length);

/* The bytes from an operand's pointer to the end of its last element; 0 for one that is not used. */
KREG_API kreg_status kreg_problem_operand_bytes(const kreg_problem* problem, kreg_operand operand, size_t* bytes);

/* The type of an operand's elements; KREG_TYPE_NONE for one that the problem's keys do not call for. */
KREG_API kreg_status kreg_problem_operand_type(const kreg_problem* problem, kreg_operand operand, kreg_type* type);

/* ---- Operands ---- */

/* What an operand holds. In a convolution, the output's pixels are its rows and the channels its columns. */
typedef enum kreg_shape KREG_INT32 {
  KREG_SHAPE_OWN,           /* a matrix or tensor that keys of its own describe */
  KREG_SHAPE_OUTPUT,        /* an element for each of the output's, stored as the output is */
  KREG_SHAPE_ROWS,          /* a packed vector, with an element for each row of the output */
  KREG_SHAPE_COLUMNS,       /* the same for each column */
  KREG_SHAPE_BATCH_COLUMNS, /* the same for each column of each batch and head */
  KREG_SHAPE_SCALAR         /* one number, to which `align` does not apply. Its pointer may be null */
} kreg_shape;

typedef struct kreg_operand_info {
  size_t struct_size;
  const char* name; /* of its pointer in kreg_operands */
  size_t offset;    /* of that pointer */
  kreg_shape shape;
  kreg_bool written;
} kreg_operand_info;

/* The operand whose kreg_operand is `index`, as static data; null past the last. */
KREG_API const kreg_operand_info* kreg_operand_at(size_t index);

/* ---- Workloads: problems from text ---- */

/* An immutable list of problems. */
typedef struct kreg_workload kreg_workload;

/* Lives as long as its workload, strings included. */
typedef struct kreg_workload_entry {
  size_t struct_size;
  const char* name;
  int64_t count;               /* how often an application meets it */
  const kreg_problem* problem; /* resolved: if a copy is edited, its derived keys do not follow */
} kreg_workload_entry;

/* Each item is a file's path or `key=value` words. Words override the files' keys, or alone form one row.
   Sweeps are multiplied out and every problem is validated. */
KREG_API kreg_status kreg_workload_open(const char* const* items, size_t item_count, kreg_workload** workload);
KREG_API void kreg_workload_close(kreg_workload* workload);

/* The number of entries, and one of them; null past the last. */
KREG_API size_t kreg_workload_size(const kreg_workload* workload);
KREG_API const kreg_workload_entry* kreg_workload_at(const kreg_workload* workload, size_t index);

/* ---- Devices ---- */

typedef enum kreg_device_kind KREG_INT32 { KREG_DEVICE_CPU, KREG_DEVICE_CUDA } kreg_device_kind;

/* All that the choice of a kernel may depend on. Plain data, which holds no resource. */
typedef struct kreg_device {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_device));
  kreg_device_kind kind KREG_DEFAULT(KREG_DEVICE_CPU);
  int32_t ordinal KREG_DEFAULT(0);    /* -1: a description alone, which can be explained but not planned for */
  int32_t arch KREG_DEFAULT(0);       /* 90 for sm_90; on a CPU, the x86-64 level (1 to 4), else 0 */
  int32_t processors KREG_DEFAULT(1); /* SMs, or the threads that a CPU kernel may use */
  int32_t shared_bytes_per_block KREG_DEFAULT(0);
  int32_t shared_bytes_per_processor KREG_DEFAULT(0);
  int32_t threads_per_processor KREG_DEFAULT(0);
  int32_t clock_mhz KREG_DEFAULT(0);
  int64_t l2_bytes KREG_DEFAULT(0);
  int64_t memory_bytes_per_us KREG_DEFAULT(0); /* the peak of the memory bus */
  char name[64] KREG_DEFAULT({});
} kreg_device;

/* Fills `device`, whose struct_size the caller has set. `name` is "cpu", "cuda", "cuda:N", a description such as
   "sm_86", or "cuda:N@sm_75": that GPU under an older architecture's limits. Null gives a GPU if there is one, else
   the CPU. Only a name that may mean a real GPU starts the driver. */
KREG_API kreg_status kreg_device_find(const char* name, kreg_device* device);

/* ---- The registry ---- */

/* The plugins found, the host's config and tuning file, and a cache of plans. */
typedef struct kreg_registry kreg_registry;

typedef struct kreg_registry_options {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_registry_options));
  const char* const* paths KREG_DEFAULT(nullptr); /* folders searched before KREG_PATH and the core's own */
  size_t path_count KREG_DEFAULT(0);
  /* Files. Null takes the default named beside each, and "" means none. */
  const char* config KREG_DEFAULT(nullptr); /* a kreg.toml; KREG_CONFIG */
  const char* tuning KREG_DEFAULT(nullptr); /* written by `kreg tune`; the config's */
  const char* record KREG_DEFAULT(nullptr); /* a workload that gains every problem planned; KREG_RECORD */
  kreg_bool untrimmed KREG_DEFAULT(0);      /* for a description of a device, every kernel counts as built */
  const char* costs KREG_DEFAULT(nullptr);  /* a file, written by `kreg calibrate`; the config's */
} kreg_registry_options;

/* Reads the manifests; opens no library and starts no CUDA. `options` may be null. */
KREG_API kreg_status kreg_registry_open(const kreg_registry_options* options, kreg_registry** registry);
/* Plans and communicators outlive their registry, and loaded plugins stay mapped. */
KREG_API void kreg_registry_close(kreg_registry* registry);

/* The folders searched, in order; null past the last. Lives as long as the registry. */
KREG_API const char* kreg_registry_path(const kreg_registry* registry, size_t index);

/* A visitor is called on the calling thread, with the `context` given. It may call kreg, and no exception may leave it.
   The structs that it gets live only for that call. So do their strings, but for those of a kreg_kernel_info and a
   kreg_candidate, which are static data. */

typedef struct kreg_plugin_info {
  size_t struct_size;
  const char* name;
  const char* manifest; /* its path */
  const char* skipped;  /* why it cannot serve; null if it can */
  kreg_bool on_request; /* serves only when named or enabled */
} kreg_plugin_info;

typedef struct kreg_kernel_info {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_kernel_info));
  const char* name KREG_DEFAULT(nullptr);
  /* Words, sweeps allowed, for problems that it serves; null for a helper. Sizes left out follow from `tile`. */
  const char* serves KREG_DEFAULT(nullptr);
  int32_t tile[3] KREG_DEFAULT({}); /* the rows, columns and depth of one block's step */
  kreg_device_kind device_kind KREG_DEFAULT(KREG_DEVICE_CPU);
  int32_t min_arch KREG_DEFAULT(0); /* as kreg_device counts them */
  int32_t max_arch KREG_DEFAULT(0); /* 0: every later one */
  kreg_bool built KREG_DEFAULT(0);  /* false if trimmed from this build */
  /* Serves every size of what it serves at all, and keeps its name in every release. */
  kreg_bool any_shape KREG_DEFAULT(0);
} kreg_kernel_info;

typedef void kreg_plugin_visitor(void* context, const kreg_plugin_info* plugin);
typedef void kreg_kernel_visitor(void* context, const char* plugin, const kreg_kernel_info* kernel);

/* Both load every plugin. `device` may be null; with one, a plugin that has no code for it counts as skipped. */
KREG_API kreg_status kreg_registry_visit_plugins(kreg_registry* registry, const kreg_device* device,
                                                 kreg_plugin_visitor* visit, void* context);
KREG_API kreg_status kreg_registry_visit_kernels(kreg_registry* registry, kreg_kernel_visitor* visit, void* context);

/* ---- Choice ---- */

/* One way to serve a problem. The keys `plugin`, `kernel` and `variant` pin it. */
typedef struct kreg_candidate {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_candidate));
  const char* kernel KREG_DEFAULT(nullptr);
  int64_t variant KREG_DEFAULT(0); /* a way to launch the kernel, such as a split, in the plugin's own numbering */
  size_t workspace_bytes KREG_DEFAULT(0);
  double estimated_us KREG_DEFAULT(0); /* helper launches included */
  kreg_bool built KREG_DEFAULT(0);     /* this build holds its code for the device */
  /* The main launch on a GPU; zeros where unknown. */
  int32_t threads KREG_DEFAULT(0);
  int64_t blocks KREG_DEFAULT(0);
  int64_t shared_bytes KREG_DEFAULT(0);
  /* The form into which each run copies a convolution's weights, and its size; 0 if they are read where they lie. */
  int64_t w_format KREG_DEFAULT(0);
  size_t prepared_bytes KREG_DEFAULT(0);
} kreg_candidate;

/* A candidate, or else why the plugin or one of its candidates is out. */
typedef struct kreg_verdict {
  size_t struct_size;
  const char* plugin;
  const kreg_candidate* candidate; /* null if the plugin offered none */
  const char* variant_words;       /* the candidate's variant in words; may be empty */
  const char* declined;            /* null for a candidate that could be chosen */
  kreg_bool tuned;                 /* the tuning file names this candidate */
} kreg_verdict;

typedef void kreg_verdict_visitor(void* context, const kreg_verdict* verdict);

/* Visits the candidates in order of choice, then what was declined. Returns what planning would, but runs nothing.
   `visit` may be null. For a description of an architecture that a plugin holds no code for, all its kernels count as
   built. */
KREG_API kreg_status kreg_registry_explain(kreg_registry* registry, const kreg_problem* problem,
                                           const kreg_device* device, kreg_verdict_visitor* visit, void* context);

/* ---- Plans ---- */

/* A chosen candidate, ready to run. It is immutable: threads and streams may share it, each with its own workspace. */
typedef struct kreg_plan kreg_plan;

/* Validates, chooses and finishes all loading. */
KREG_API kreg_status kreg_plan_create(kreg_registry* registry, const kreg_problem* problem, const kreg_device* device,
                                      kreg_plan** plan);
/* Does not wait. Runs that were enqueued or captured go on without the plan. */
KREG_API void kreg_plan_destroy(kreg_plan* plan);

/* What was chosen. Both live as long as the plan. */
KREG_API const char* kreg_plan_plugin(const kreg_plan* plan);
KREG_API const kreg_candidate* kreg_plan_candidate(const kreg_plan* plan);

/* On a GPU, enqueues on `stream` (a CUstream or cudaStream_t) without allocating or synchronising, so it can be
   captured. The operands' memory and the workspace are then in use until the stream has passed the run. On the CPU,
   ignores `stream` and returns when done.

   The workspace needs the candidate's workspace_bytes and 16-byte alignment, but no clearing; it may be null if that
   size is 0. Memory that is null, misaligned, too small, overlapping or known to be out of a GPU's reach is refused
   before anything is written, and so is a stream of another GPU. */
KREG_API kreg_status kreg_plan_run(const kreg_plan* plan, const kreg_operands* operands, void* workspace,
                                   size_t workspace_bytes, void* stream);

/* Makes, once, the copy of the weights that each run of the plan would make. Checks and enqueues as kreg_plan_run does.
   `prepared` is the caller's, and needs the candidate's prepared_bytes and 16-byte alignment. Problems that differ in n
   or in the epilogue can then set their `w_format` to the candidate's, and pass `prepared` as b. */
KREG_API kreg_status kreg_plan_prepare_weights(const kreg_plan* plan, const void* weights, void* prepared,
                                               size_t prepared_bytes, void* stream);

/* Plans through the registry's bounded cache, then runs as kreg_plan_run does, with any scalars. `align` and
   `max_workspace` come from what is passed. */
KREG_API kreg_status kreg_registry_run(kreg_registry* registry, const kreg_problem* problem, const kreg_device* device,
                                       const kreg_operands* operands, void* workspace, size_t workspace_bytes,
                                       void* stream);

#ifdef __cplusplus
}
#endif
#endif
