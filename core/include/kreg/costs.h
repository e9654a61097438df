/* Costs: the constants by which plugins estimate a candidate's time. `kreg calibrate` fits and stores them with this
   API. A host that only uses the stored file names it in its config or in kreg_registry_options. The rules at the top
   of kreg.h hold. */
#ifndef KREG_COSTS_H
#define KREG_COSTS_H

#include <kreg/kreg.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The costs of the plugins that serve a device unasked. It is immutable, and its registry must outlive it. */
typedef struct kreg_costs kreg_costs;

/* Loads those plugins. The device may be a description. */
KREG_API kreg_status kreg_costs_open(kreg_registry* registry, const kreg_device* device, kreg_costs** costs);
KREG_API void kreg_costs_close(kreg_costs* costs);

/* These three live as long as the handle. A name, such as "wgmma.start"; null past the last. */
KREG_API const char* kreg_costs_name(const kreg_costs* costs, size_t index);
/* One for each name: what the registry plans by on this device. */
KREG_API const double* kreg_costs_values(const kreg_costs* costs);
/* A sentence on what the registry's file of costs does for this device; "" if it has no such file. */
KREG_API const char* kreg_costs_origin(const kreg_costs* costs);

typedef void kreg_candidate_visitor(void* context, const char* plugin, const kreg_candidate* candidate);

/* Visits all that the plugins would offer under these values, one for each name. Nothing is sorted or sifted. */
KREG_API kreg_status kreg_costs_estimate(const kreg_costs* costs, const double* values, const kreg_problem* problem,
                                         const kreg_device* device, kreg_candidate_visitor* visit, void* context);

/* Stores the values in a file, in place of any for the same model of device and the same release, and keeps the rest of
   the file and its comments. Null values only make sure that the file is there and sound. Threads and processes may
   store at once, and a failure leaves the file as it was. A registry that is already open does not change. */
KREG_API kreg_status kreg_costs_store(const kreg_costs* costs, const double* values, const char* path);

#ifdef __cplusplus
}
#endif
#endif
