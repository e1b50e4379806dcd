/* A model compiled by castiron for $cpu.
   Link with $name.o, -lm and -lpthread. */
#ifndef CASTIRON_BUNDLE_${name}_H
#define CASTIRON_BUNDLE_${name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef CASTIRON_TENSOR_DEFINED
#define CASTIRON_TENSOR_DEFINED
/* Dense and row-major. dtype is ONNX's number. */
typedef struct { void *data; const int64_t *shape; int32_t rank; int32_t dtype; } castiron_tensor;

/* What a model takes or gives. A size of -1 is dynamic. */
typedef struct {
    const char *name;
    int32_t dtype, element_size, rank;
    int64_t shape[$max_rank];
} castiron_tensor_info;
#endif

#define ${NAME}_WEIGHTS_SIZE $weights_size
#define ${NAME}_INPUT_COUNT $input_count
#define ${NAME}_OUTPUT_COUNT $output_count

/* Initialisers for arrays of castiron_tensor_info, in order. A null name ends each. */
#define ${NAME}_INPUT_INFO { \
$inputs    {0, 0, 0, 0, {0}} }
#define ${NAME}_OUTPUT_INFO { \
$outputs    {0, 0, 0, 0, {0}} }

typedef struct ${name}_context ${name}_context;

/* weights is all of $name.weights.bin, aligned to $alignment bytes, and must outlive the context.
   threads may be 0, for all cores. On failure the result is NULL, and ${name}_error(NULL) says why. */
${name}_context *${name}_create(const void *weights, int threads);

/* Returns 0 on success, and fills in outputs, whose memory belongs to the context until its next
   run. A context serves one thread at a time. */
int ${name}_run(${name}_context *context, const castiron_tensor *inputs, castiron_tensor *outputs);

/* Why the last run failed, in UTF-8; empty if it did not. */
const char *${name}_error(const ${name}_context *context);

void ${name}_destroy(${name}_context *context);
$static
#ifdef __cplusplus
}
#endif
#endif
