/* Has the digits model read a 7 through ONNXIFI: client LIBRARY MODEL */
#include <onnx/onnxifi_loader.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                \
    do {                                                           \
        onnxStatus status = (call);                                \
        if (status != ONNXIFI_STATUS_SUCCESS) {                    \
            fprintf(stderr, "%s gave %#x\n", #call, (int)status);  \
            return 1;                                              \
        }                                                          \
    } while (0)

static const char drawing[] =
    "..#####."
    "......#."
    ".....##."
    "..#####."
    "...###.."
    "...##..."
    "...#...."
    "..##....";

static onnxTensorDescriptorV1 floats(const char *name, int rank, uint64_t *shape, float *data) {
    return (onnxTensorDescriptorV1){
        ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1, name, ONNXIFI_DATATYPE_FLOAT32,
        ONNXIFI_MEMORY_TYPE_CPU,          rank, shape, (onnxPointer)data};
}

int main(int argc, char **argv) {
    struct onnxifi_library lib;
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    if (!file || !onnxifi_load(ONNXIFI_LOADER_FLAG_VERSION_1_0, argv[1], &lib)) {
        fprintf(stderr, "usage: client LIBRARY MODEL\n");
        return 1;
    }
    static char model[1 << 20];
    size_t size = fread(model, 1, sizeof model, file), count = 1;
    fclose(file);

    onnxBackendID id;
    onnxBackend backend;
    onnxGraph graph;
    CHECK(lib.onnxGetBackendIDs(&id, &count));
    CHECK(lib.onnxInitBackend(id, NULL, &backend));
    CHECK(lib.onnxInitGraph(backend, NULL, size, model, 0, NULL, &graph));

    float image[64], probabilities[10];
    uint64_t image_shape[] = {1, 8, 8}, result_shape[] = {1, 10};
    onnxTensorDescriptorV1 input = floats("image", 3, image_shape, image);
    onnxTensorDescriptorV1 output = floats("probabilities", 2, result_shape, probabilities);
    CHECK(lib.onnxSetGraphIO(graph, 1, &input, 1, &output));

    /* The run waits for the first fence, so the input may be written after it is requested. */
    onnxMemoryFenceV1 ready = {.tag = ONNXIFI_TAG_MEMORY_FENCE_V1}, done = ready;
    CHECK(lib.onnxInitEvent(backend, &ready.event));
    CHECK(lib.onnxRunGraph(graph, &ready, &done));
    for (int i = 0; i < 64; i++) image[i] = drawing[i] == '#';
    CHECK(lib.onnxSignalEvent(ready.event));
    CHECK(lib.onnxWaitEvent(done.event));

    int best = 0;
    for (int i = 1; i < 10; i++)
        if (probabilities[i] > probabilities[best]) best = i;
    printf("It is a %d.\n", best);

    CHECK(lib.onnxReleaseEvent(ready.event));
    CHECK(lib.onnxReleaseEvent(done.event));
    CHECK(lib.onnxReleaseGraph(graph));
    CHECK(lib.onnxReleaseBackend(backend));
    CHECK(lib.onnxReleaseBackendID(id));
    onnxifi_unload(&lib);
    return 0;
}
