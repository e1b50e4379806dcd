/* Runs the bundle once, and writes its outputs to output0.bin, output1.bin and so on.

     cc main.c $name.o -lm -lpthread -o main
     ./main $name.weights.bin [FILE[:SIZE,...]]...

   Each FILE has the raw elements of one input. The sizes are those of its dynamic axes, which are
   otherwise 1. An input without a file is all zeros. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "$name.h"

static void exit_if(int failed, const char *subject, const char *problem) {
    if (failed) {
        fprintf(stderr, "%s: %s\n", subject, problem);
        exit(1);
    }
}

static size_t bytes_in(const castiron_tensor *tensor, const castiron_tensor_info *info) {
    size_t bytes = (size_t)info->element_size;
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

static void *map_weights(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    exit_if(file < 0 || fstat(file, &status), path, "cannot be read");
    exit_if(status.st_size != ${NAME}_WEIGHTS_SIZE, path, "is not this build's weights file");
    void *weights = mmap(NULL, ${NAME}_WEIGHTS_SIZE, PROT_READ, MAP_PRIVATE, file, 0);
    exit_if(weights == MAP_FAILED, path, "cannot be mapped");
    return weights;
}

static castiron_tensor read_input(castiron_tensor_info *info, char *path) {
    char *sizes = path ? strrchr(path, ':') : NULL;
    if (sizes) *sizes++ = '\0';
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] >= 0) continue;
        info->shape[axis] = sizes && *sizes ? strtoll(sizes, &sizes, 10) : 1;
        if (sizes && *sizes == ',') sizes++;
    }
    exit_if(sizes && *sizes, path, "give one size for each dynamic axis");
    castiron_tensor tensor = {NULL, info->shape, info->rank, info->dtype};
    size_t bytes = bytes_in(&tensor, info);
    tensor.data = calloc(bytes ? bytes : 1, 1);
    exit_if(!tensor.data, info->name, "out of memory");
    if (path) {
        FILE *file = fopen(path, "rb");
        exit_if(!file, path, "cannot be read");
        int fits = fread(tensor.data, 1, bytes, file) == bytes && fgetc(file) == EOF;
        exit_if(!fits, path, "its length does not suit the input's shape");
        fclose(file);
    }
    return tensor;
}

static void write_output(const castiron_tensor *tensor, const castiron_tensor_info *info, int i) {
    char path[32];
    snprintf(path, sizeof path, "output%d.bin", i);
    FILE *file = fopen(path, "wb");
    size_t bytes = bytes_in(tensor, info);
    int written = file && (!bytes || fwrite(tensor->data, bytes, 1, file)) && !fclose(file);
    exit_if(!written, path, "cannot be written");
    printf("%s: [", path);
    for (int axis = 0; axis < tensor->rank; axis++)
        printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
    printf("]\n");
}

int main(int argc, char **argv) {
    static castiron_tensor_info input_info[] = ${NAME}_INPUT_INFO;
    static castiron_tensor_info output_info[] = ${NAME}_OUTPUT_INFO;
    castiron_tensor inputs[${NAME}_INPUT_COUNT + 1], outputs[${NAME}_OUTPUT_COUNT + 1];
    exit_if(argc < 2 || argc > 2 + ${NAME}_INPUT_COUNT, "arguments", "WEIGHTS [FILE[:SIZE,...]]...");

    ${name}_context *context = ${name}_create(map_weights(argv[1]), 0);
    exit_if(!context, "cannot start", ${name}_error(NULL));
    for (int i = 0; i < ${NAME}_INPUT_COUNT; i++)
        inputs[i] = read_input(&input_info[i], 2 + i < argc ? argv[2 + i] : NULL);

    int status = ${name}_run(context, inputs, outputs);
    exit_if(status, "the run failed", ${name}_error(context));

    for (int i = 0; i < ${NAME}_OUTPUT_COUNT; i++) write_output(&outputs[i], &output_info[i], i);
    for (int i = 0; i < ${NAME}_INPUT_COUNT; i++) free(inputs[i].data);
    ${name}_destroy(context);
    return 0;
}
