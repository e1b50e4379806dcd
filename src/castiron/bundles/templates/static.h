
/* Glow's static interface: no allocation and no threads. */
#ifndef GLOW_SUCCESS
#define GLOW_SUCCESS 0
#define GLOW_MEM_ALIGN(size) __attribute__((aligned(size)))
#define GLOW_GET_ADDR(base, offset) (((uint8_t *)(base)) + (offset))
#endif

#define ${NAME}_CONSTANT_MEM_SIZE $weights_size
#define ${NAME}_MUTABLE_MEM_SIZE $mutable_size
#define ${NAME}_ACTIVATIONS_MEM_SIZE $activations_size
#define ${NAME}_MEM_ALIGN $alignment

/* Where the inputs, then the outputs, are in mutableWeight, in bytes. */
$offsets

int $name(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations);
