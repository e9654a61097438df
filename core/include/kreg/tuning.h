/* Tuning files: the measured winner of each problem on each model of device. `kreg tune` writes them with this API.
   A host that only uses one names it in its config or in kreg_registry_options. The rules at the top of kreg.h hold. */
#ifndef KREG_TUNING_H
#define KREG_TUNING_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The winner of one problem on one model. */
typedef struct kreg_tuning_entry {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_tuning_entry));
  const kreg_device* device KREG_DEFAULT(nullptr);   /* its name, architecture and processors make the model */
  const kreg_problem* problem KREG_DEFAULT(nullptr); /* its pins count; of a scalar, only the class */
  const char* plugin KREG_DEFAULT(nullptr);
  const char* kernel KREG_DEFAULT(nullptr);
  int64_t variant KREG_DEFAULT(0);
  double us KREG_DEFAULT(0); /* what was measured */
} kreg_tuning_entry;

/* Adds an entry to a file, or replaces that of the same model and problem, and keeps the file's comments. A large file
   gets the entry at its end, where it outranks the earlier one. A null entry merges those into their models' lists,
   and makes sure that the file is there and sound. Threads and processes may store at once, and a reader never sees
   half an entry. A registry that is already open does not change. */
KREG_API kreg_status kreg_tuning_store(const char* path, const kreg_tuning_entry* entry);

/* A description of each model in the registry's tuning file; null past the last. Lives as long as the registry. */
KREG_API const kreg_device* kreg_registry_tuned_device(const kreg_registry* registry, size_t index);

#ifdef __cplusplus
}
#endif
#endif
