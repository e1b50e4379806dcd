/* Runs the bundle "net" on each feed that arrives on stdin, and answers on stdout.

     serve WEIGHTS THREADS [static OFFSET...]

   A tensor is its dtype, rank, sizes and byte count as int64, then its bytes. An answer is the
   status, then the outputs or the message. Every block has its exact size, for valgrind's sake. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

static int64_t read_number(void) {
    int64_t number;
    assert(fread(&number, sizeof number, 1, stdin));
    return number;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_bytes(const void *data, int64_t count) {
    write_number(count);
    if (count) fwrite(data, count, 1, stdout);
}

static uint8_t *aligned(size_t size) {
    void *memory;
    assert(!posix_memalign(&memory, 64, size));
    return memory;
}

static int64_t bytes_in(const castiron_tensor *tensor, const castiron_tensor_info *info) {
    int64_t bytes = info->element_size;
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= tensor->shape[axis];
    return bytes;
}

int main(int argc, char **argv) {
    static const castiron_tensor_info output_info[] = NET_OUTPUT_INFO;
    castiron_tensor inputs[NET_INPUT_COUNT + 1], outputs[NET_OUTPUT_COUNT + 1];
    int64_t shapes[NET_INPUT_COUNT + 1][64], lengths[NET_INPUT_COUNT + 1];
    uint8_t *weights = aligned(NET_WEIGHTS_SIZE), *regions[2] = {NULL, NULL};
    FILE *file = fopen(argv[1], "rb");
    memset(weights, 0, NET_WEIGHTS_SIZE);
    assert(fread(weights, 1, NET_WEIGHTS_SIZE, file));
    fclose(file);
    net_context *context = net_create(weights, atoi(argv[2]));

    while (getchar() != EOF) {
        for (int i = 0; i < NET_INPUT_COUNT; i++) {
            inputs[i].dtype = read_number();
            inputs[i].rank = read_number();
            inputs[i].shape = shapes[i];
            for (int axis = 0; axis < inputs[i].rank; axis++) shapes[i][axis] = read_number();
            inputs[i].data = malloc(lengths[i] = read_number());
            assert(!lengths[i] || fread(inputs[i].data, lengths[i], 1, stdin));
        }
        int status = argc > 3 ? -1 : net_run(context, inputs, outputs);
#ifdef NET_MUTABLE_MEM_SIZE
        if (argc > 3) {
            uint8_t *io = regions[0] = aligned(NET_MUTABLE_MEM_SIZE);
            regions[1] = aligned(NET_ACTIVATIONS_MEM_SIZE);
            for (int i = 0; i < NET_INPUT_COUNT; i++)
                memcpy(GLOW_GET_ADDR(io, atoll(argv[4 + i])), inputs[i].data, lengths[i]);
            status = net(weights, io, regions[1]);
            for (int i = 0; i < NET_OUTPUT_COUNT; i++) {
                const castiron_tensor_info *info = &output_info[i];
                void *data = GLOW_GET_ADDR(io, atoll(argv[4 + NET_INPUT_COUNT + i]));
                outputs[i] = (castiron_tensor){data, info->shape, info->rank, info->dtype};
            }
        }
#endif
        write_number(status);
        if (status) write_bytes(net_error(context), strlen(net_error(context)));
        for (int i = 0; !status && i < NET_OUTPUT_COUNT; i++) {
            write_number(outputs[i].dtype);
            write_number(outputs[i].rank);
            for (int axis = 0; axis < outputs[i].rank; axis++) write_number(outputs[i].shape[axis]);
            write_bytes(outputs[i].data, bytes_in(&outputs[i], &output_info[i]));
        }
        fflush(stdout);
        for (int i = 0; i < NET_INPUT_COUNT; i++) free(inputs[i].data);
        for (int i = 0; i < 2; i++) free(regions[i]);
    }
    net_destroy(context);
    free(weights);
    return 0;
}
