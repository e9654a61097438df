/* Opening a part of a workload. The rules at the top of kreg.h hold. */
#ifndef KREG_WORKLOAD_H
#define KREG_WORKLOAD_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kreg_workload_options {
  size_t struct_size KREG_DEFAULT(sizeof(kreg_workload_options));
  /* Globs, each of which must match the name of a row. If there are any, the rows that none matches are left out. */
  const char* const* filters KREG_DEFAULT(nullptr);
  size_t filter_count KREG_DEFAULT(0);
  kreg_bool complete KREG_DEFAULT(0); /* refuses a record that lacks problems, as one that could not grow does */
} kreg_workload_options;

/* As kreg_workload_open, but only the rows that are selected must make valid problems. `options` may be null. */
KREG_API kreg_status kreg_workload_select(const char* const* items, size_t item_count,
                                          const kreg_workload_options* options, kreg_workload** workload);

#ifdef __cplusplus
}
#endif
#endif
