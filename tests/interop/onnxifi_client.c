/* Calls a backend through the real header and loader, in a folder of models from test_onnxifi.py.
   Usage: client LIBRARY SCENARIO. It prints each expectation that fails, and then "done". */
#include <onnx/onnxifi_loader.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRUE(claim) ((claim) || printf("line %d: not %s\n", __LINE__, #claim))
#define GIVES(status, call) expect(ONNXIFI_STATUS_##status, lib.call, __LINE__)
#define OK(call) GIVES(SUCCESS, call)
#define SHAPE(...) ((uint64_t[]){__VA_ARGS__})

typedef onnxTensorDescriptorV1 Tensor;
typedef struct { size_t size; char bytes[4096]; } Model;

static struct onnxifi_library lib;
static onnxBackendID id;
static onnxBackend backend;
static void *const stranger = &lib;

static void expect(onnxStatus wanted, onnxStatus found, int line) {
    if (found != wanted) printf("line %d: %#x, not %#x\n", line, found, wanted);
}

static Model read_model(const char *name) {
    Model model;
    FILE *file = fopen(name, "rb");
    model.size = fread(model.bytes, 1, sizeof model.bytes, file);
    fclose(file);
    return model;
}

static Tensor floats(const char *name, uint32_t rank, const uint64_t *shape, void *data) {
    return (Tensor){ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1, name, ONNXIFI_DATATYPE_FLOAT32,
                    ONNXIFI_MEMORY_TYPE_CPU,          rank, shape, (onnxPointer)data};
}

static onnxMemoryFenceV1 fence(onnxEvent event) {
    return (onnxMemoryFenceV1){ONNXIFI_TAG_MEMORY_FENCE_V1, ONNXIFI_SYNCHRONIZATION_EVENT, {event}};
}

static onnxEvent new_event(void) {
    onnxEvent event;
    OK(onnxInitEvent(backend, &event));
    return event;
}

static onnxEvent start(onnxGraph graph, onnxEvent ready) {
    onnxMemoryFenceV1 in = fence(ready), out = fence(NULL);
    OK(onnxRunGraph(graph, &in, &out));
    return out.event;
}

static onnxStatus run(onnxGraph graph) {
    onnxEvent ready = new_event();
    OK(onnxSignalEvent(ready));
    onnxEvent done = start(graph, ready);
    OK(onnxReleaseEvent(ready));
    onnxStatus status = lib.onnxWaitEvent(done);
    OK(onnxReleaseEvent(done));
    return status;
}

/* y[n, 2] = x[n, 2] * {2, 3}. Its model and weights are spoiled afterwards, as a caller may. */
static onnxGraph scaler(void) {
    Model model = read_model("scale");
    static __thread float w[2];
    w[0] = 2, w[1] = 3;
    Tensor weight = floats("w", 1, SHAPE(2), w);
    onnxGraph graph;
    OK(onnxInitGraph(backend, NULL, model.size, model.bytes, 1, &weight, &graph));
    w[0] = w[1] = 0;
    memset(&model, 0, sizeof model);
    return graph;
}

static void bind(onnxGraph graph, uint64_t rows, float *x, float *y) {
    Tensor in = floats("x", 2, SHAPE(rows, 2), x), out = floats("y", 2, SHAPE(rows, 2), y);
    OK(onnxSetGraphIO(graph, 1, &in, 1, &out));
}

static void information(void) {
    onnxBackendID again;
    size_t size = 0;
    GIVES(FALLBACK, onnxGetBackendIDs(&again, &size));
    TRUE(size == 1);
    GIVES(FALLBACK, onnxGetBackendIDs(NULL, &size));
    GIVES(INVALID_POINTER, onnxGetBackendIDs(&again, NULL));
    OK(onnxGetBackendIDs(&again, &size));
    TRUE(again == id);
    OK(onnxReleaseBackendID(again));
    GIVES(INVALID_ID, onnxReleaseBackendID(stranger));

    char text[256];
    int strings[] = {1, 2, 3, 4, 5, 7, 8}, numbers[] = {6, 10, 11, 12, 13, 14, 20, 21, 22, 0};
    for (int i = 0; i < 7; i++) {
        size = sizeof text;
        OK(onnxGetBackendInfo(id, strings[i], text, &size));
        TRUE(size == strlen(text) + 1);
    }
    TRUE(strstr(text, "ai.onnx:") == text);
    uint64_t number;
    for (int i = 0; i < 10; i++) {
        size = sizeof number;
        OK(onnxGetBackendInfo(id, numbers[i], &number, &size));
        TRUE(size == 8);
    }
    TRUE(number == UINT64_C(1) << 32);
    size = 2, text[0] = '!';
    GIVES(FALLBACK, onnxGetBackendInfo(id, ONNXIFI_BACKEND_NAME, text, &size));
    TRUE(size == sizeof "castiron" && text[0] == '!');
    GIVES(FALLBACK, onnxGetBackendInfo(id, ONNXIFI_BACKEND_NAME, NULL, &size));
    GIVES(UNSUPPORTED_ATTRIBUTE, onnxGetBackendInfo(id, ONNXIFI_BACKEND_CUDA_INDEX, text, &size));
    GIVES(INVALID_POINTER, onnxGetBackendInfo(id, ONNXIFI_BACKEND_NAME, text, NULL));
    GIVES(INVALID_ID, onnxGetBackendInfo(backend, ONNXIFI_BACKEND_NAME, text, &size));

    onnxBackend other = stranger;
    GIVES(INVALID_ID, onnxInitBackend(NULL, NULL, &other));
    TRUE(other == NULL);
    GIVES(INVALID_POINTER, onnxInitBackend(id, NULL, NULL));
    GIVES(UNSUPPORTED_PROPERTY, onnxInitBackend(id, SHAPE(64, 1, 0), &other));
    GIVES(INVALID_PROPERTY, onnxInitBackend(id, SHAPE(1, 0, 2, 9, 0), &other));
    OK(onnxInitBackend(id, SHAPE(1, 0, 2, ONNXIFI_LOG_LEVEL_ERROR, 0), &other));
    OK(onnxReleaseBackend(other));
    GIVES(INVALID_BACKEND, onnxReleaseBackend(other));
}

#define JUDGED(status)                                                                       \
    do {                                                                                     \
        Model model = read_model(#status);                                                   \
        onnxGraph graph = stranger;                                                          \
        GIVES(status, onnxGetBackendCompatibility(id, model.size, model.bytes));             \
        GIVES(status, onnxInitGraph(backend, NULL, model.size, model.bytes, 0, NULL, &graph)); \
        TRUE(!graph == (ONNXIFI_STATUS_##status > ONNXIFI_STATUS_FALLBACK));                 \
    } while (0)

static void models(void) {
    JUDGED(SUCCESS);
    JUDGED(FALLBACK);
    JUDGED(INVALID_PROTOBUF);
    JUDGED(INVALID_MODEL);
    JUDGED(UNSUPPORTED_VERSION);
    JUDGED(UNSUPPORTED_OPERATOR);
    JUDGED(UNSUPPORTED_ATTRIBUTE);
    JUDGED(UNSUPPORTED_DATATYPE);
    JUDGED(MISMATCHING_SHAPE);
    JUDGED(MISMATCHING_DATATYPE);
    Model m = read_model("scale");
    GIVES(INVALID_ID, onnxGetBackendCompatibility(NULL, m.size, m.bytes));
    GIVES(INVALID_SIZE, onnxGetBackendCompatibility(id, 0, m.bytes));
    GIVES(INVALID_POINTER, onnxGetBackendCompatibility(id, m.size, NULL));
    onnxGraph graph;
    GIVES(INVALID_BACKEND, onnxInitGraph(id, NULL, m.size, m.bytes, 0, NULL, &graph));
    GIVES(INVALID_SIZE, onnxInitGraph(backend, NULL, 0, m.bytes, 0, NULL, &graph));
    GIVES(INVALID_POINTER, onnxInitGraph(backend, NULL, m.size, NULL, 0, NULL, &graph));
    GIVES(INVALID_POINTER, onnxInitGraph(backend, NULL, m.size, m.bytes, 1, NULL, &graph));
    GIVES(INVALID_POINTER, onnxInitGraph(backend, NULL, m.size, m.bytes, 0, NULL, NULL));
    GIVES(UNSUPPORTED_PROPERTY,
          onnxInitGraph(backend, SHAPE(1, 1, 0), m.size, m.bytes, 0, NULL, &graph));
    float w[2] = {0};
    Tensor weight = floats("w", 1, SHAPE(2), w);
    m = read_model("defaulted");
    GIVES(INVALID_MODEL, onnxInitGraph(backend, NULL, m.size, m.bytes, 1, &weight, &graph));
}

/* The same fault in a weight, an input and an output. A refusal also undoes the bindings. */
#define SPOILED(status, change)                                                               \
    do {                                                                                      \
        Tensor t = w;                                                                         \
        change;                                                                               \
        GIVES(status, onnxInitGraph(backend, NULL, model.size, model.bytes, 1, &t, &other));  \
        t = x, change;                                                                        \
        GIVES(status, onnxSetGraphIO(graph, 1, &t, 1, &y));                                   \
        OK(onnxSetGraphIO(graph, 1, &x, 1, &y));                                              \
        t = y, change;                                                                        \
        GIVES(status, onnxSetGraphIO(graph, 1, &x, 1, &t));                                   \
        GIVES(UNIDENTIFIED_NAME, onnxRunGraph(graph, &in, &out));                             \
    } while (0)

static void descriptors(void) {
    float data[16] = {0};
    Model model = read_model("scale");
    onnxGraph graph = scaler(), other;
    onnxMemoryFenceV1 in = fence(new_event()), out = fence(NULL);
    Tensor w = floats("w", 1, SHAPE(2), data), x = floats("x", 2, SHAPE(1, 2), data);
    Tensor y = floats("y", 2, SHAPE(1, 2), data + 8), twice[] = {x, x};
    GIVES(UNIDENTIFIED_NAME, onnxRunGraph(graph, &in, &out));
    SPOILED(UNSUPPORTED_TAG, t.tag = 0);
    SPOILED(INVALID_NAME, t.name = "\xff");
    SPOILED(INVALID_NAME, t.name = NULL);
    SPOILED(INVALID_DATATYPE, t.dataType = 99);
    SPOILED(MISMATCHING_DATATYPE, t.dataType = ONNXIFI_DATATYPE_INT32);
    SPOILED(INVALID_MEMORY_TYPE, t.memoryType = 3);
    SPOILED(UNSUPPORTED_MEMORY_TYPE, t.memoryType = ONNXIFI_MEMORY_TYPE_CUDA_BUFFER);
    SPOILED(INVALID_MEMORY_LOCATION, t.buffer = 0);
    SPOILED(INVALID_MEMORY_LOCATION, t.buffer += 1);
    SPOILED(INVALID_SHAPE, t.shape = SHAPE(0, 2));
    SPOILED(UNSUPPORTED_SHAPE, t.shape = SHAPE(UINT64_MAX, 2));
    SPOILED(INVALID_POINTER, t.shape = NULL);
    SPOILED(MISMATCHING_SHAPE, t.shape = SHAPE(1, 3));
    SPOILED(MISMATCHING_SHAPE, t.shape = SHAPE(3, 2));
    SPOILED(MISMATCHING_SHAPE, t.dimensions = 0);
    GIVES(INVALID_NAME, onnxSetGraphIO(graph, 2, twice, 1, &y));
    GIVES(UNIDENTIFIED_NAME, onnxSetGraphIO(graph, 0, NULL, 1, &y));
    GIVES(INVALID_POINTER, onnxSetGraphIO(graph, 1, NULL, 1, &y));
    GIVES(INVALID_POINTER, onnxSetGraphIO(graph, 1, &x, 1, NULL));
    GIVES(INVALID_GRAPH, onnxSetGraphIO(backend, 1, &x, 1, &y));

    OK(onnxSetGraphIO(graph, 1, &x, 1, &y));
    onnxMemoryFenceV1 bad = fence(NULL);
    GIVES(INVALID_EVENT, onnxRunGraph(graph, &bad, &out));
    GIVES(INVALID_POINTER, onnxRunGraph(graph, NULL, &out));
    GIVES(INVALID_POINTER, onnxRunGraph(graph, &in, NULL));
    bad.type = ONNXIFI_SYNCHRONIZATION_IMPLICIT;
    GIVES(UNSUPPORTED_FENCE_TYPE, onnxRunGraph(graph, &in, &bad));
    bad.type = 77;
    GIVES(INVALID_FENCE_TYPE, onnxRunGraph(graph, &bad, &out));
    bad.tag = 0;
    GIVES(UNSUPPORTED_TAG, onnxRunGraph(graph, &in, &bad));
    OK(onnxReleaseGraph(graph));
    GIVES(INVALID_GRAPH, onnxRunGraph(graph, &in, &out));
    GIVES(INVALID_GRAPH, onnxReleaseGraph(graph));
}

static void *signal_later(void *event) {
    usleep(100000);
    OK(onnxSignalEvent(event));
    return NULL;
}

static void events(void) {
    onnxEvent first = new_event(), second = new_event(), none = stranger;
    onnxEventState state;
    GIVES(INVALID_BACKEND, onnxInitEvent(NULL, &none));
    TRUE(none == NULL);
    GIVES(INVALID_POINTER, onnxInitEvent(backend, NULL));
    GIVES(INVALID_POINTER, onnxGetEventState(first, NULL));

    /* Runs keep the buffers that they started with, and go in the order of their inputs. */
    float a[2] = {0}, b[4] = {1, 2, 3, 4}, from_a[2] = {0}, from_b[4], chained[2];
    onnxGraph graph = scaler();
    bind(graph, 1, a, from_a);
    onnxEvent a_done = start(graph, first);
    bind(graph, 1, from_a, chained);
    onnxEvent chain_done = start(graph, a_done);
    bind(graph, 2, b, from_b);
    onnxEvent b_done = start(graph, second);
    OK(onnxSignalEvent(second));
    GIVES(INVALID_STATE, onnxSignalEvent(second));
    OK(onnxWaitEvent(b_done));
    TRUE(from_b[0] == 2 && from_b[3] == 12);
    OK(onnxGetEventState(b_done, &state));
    TRUE(state == ONNXIFI_EVENT_STATE_SIGNALLED);
    OK(onnxGetEventState(a_done, &state));
    TRUE(state == ONNXIFI_EVENT_STATE_NONSIGNALLED);

    OK(onnxReleaseEvent(a_done));
    GIVES(INVALID_EVENT, onnxGetEventState(a_done, &state));
    TRUE(state == ONNXIFI_EVENT_STATE_INVALID);
    GIVES(INVALID_EVENT, onnxWaitEvent(a_done));
    GIVES(INVALID_EVENT, onnxSignalEvent(a_done));
    GIVES(INVALID_EVENT, onnxReleaseEvent(a_done));

    pthread_t thread;
    a[0] = 5, a[1] = 7;
    pthread_create(&thread, NULL, signal_later, first);
    OK(onnxReleaseGraph(graph));
    TRUE(chained[0] == 20 && chained[1] == 63);
    OK(onnxWaitEvent(chain_done));
    pthread_join(thread, NULL);
}

static void failed_runs(void) {
    Model model = read_model("gather");
    onnxGraph graph;
    OK(onnxInitGraph(backend, NULL, model.size, model.bytes, 0, NULL, &graph));
    float x[2] = {5, 6}, y = 0;
    int64_t index = 2;
    Tensor in[] = {floats("x", 1, SHAPE(2), x), floats("i", 0, NULL, &index)};
    Tensor out = floats("y", 0, NULL, &y);
    in[1].dataType = ONNXIFI_DATATYPE_INT64;
    OK(onnxSetGraphIO(graph, 2, in, 1, &out));
    onnxEvent ready = new_event(), failed = start(graph, ready), after = start(graph, failed);
    OK(onnxSignalEvent(ready));
    GIVES(INTERNAL_ERROR, onnxWaitEvent(after));
    onnxEventState state;
    GIVES(INTERNAL_ERROR, onnxGetEventState(failed, &state));
    index = 1;
    TRUE(run(graph) == 0 && y == 6);

    onnxEvent abandoned = start(graph, ready = new_event());
    OK(onnxReleaseEvent(ready));
    GIVES(INTERNAL_ERROR, onnxWaitEvent(abandoned));
    OK(onnxReleaseGraph(graph));

    /* Only running shows that this output is larger than its buffer. */
    model = read_model("repeat");
    OK(onnxInitGraph(backend, NULL, model.size, model.bytes, 0, NULL, &graph));
    float room[4] = {0};
    out = floats("y", 1, SHAPE(3), room);
    OK(onnxSetGraphIO(graph, 1, in, 1, &out));
    TRUE(run(graph) == ONNXIFI_STATUS_INTERNAL_ERROR && room[3] == 0);
}

static void defaults(void) {
    Model model = read_model("defaulted");
    onnxGraph graph;
    OK(onnxInitGraph(backend, NULL, model.size, model.bytes, 0, NULL, &graph));
    float x[2] = {1, 2}, w[2] = {7, 7}, y[2];
    Tensor in[] = {floats("x", 2, SHAPE(1, 2), x), floats("w", 1, SHAPE(2), w)};
    Tensor out = floats("y", 2, SHAPE(1, 2), y);
    OK(onnxSetGraphIO(graph, 2, in, 1, &out));
    TRUE(run(graph) == 0 && y[1] == 14);
    bind(graph, 1, x, x);
    TRUE(run(graph) == 0 && x[0] == 2 && x[1] == 6);
}

static void *use_a_graph(void *unused) {
    onnxGraph graph = scaler();
    float x[2], y[2];
    bind(graph, 1, x, y);
    for (int i = 0; i < 200; i++) {
        x[0] = x[1] = i;
        TRUE(run(graph) == 0 && y[0] == 2 * i && y[1] == 3 * i);
    }
    OK(onnxReleaseGraph(graph));
    return unused;
}

static void threads(void) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) pthread_create(&all[i], NULL, use_a_graph, NULL);
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

static void *open_backend(void *path) {
    size_t count = 1;
    if (!onnxifi_load(ONNXIFI_LOADER_FLAG_VERSION_1_0, path, &lib)) exit(2);
    OK(onnxGetBackendIDs(&id, &count));
    OK(onnxInitBackend(id, NULL, &backend));
    return NULL;
}

int main(int argc, char **argv) {
    /* Python must outlive both the thread that starts it and the unloading of the library. */
    pthread_t starter;
    pthread_create(&starter, NULL, open_backend, argv[1]);
    pthread_join(starter, NULL);
    OK(onnxReleaseBackend(backend));
    onnxifi_unload(&lib);
    open_backend(argv[1]);
#define SCENARIO(name) if (!strcmp(argv[2], #name)) name(), puts("done")
    SCENARIO(information);
    SCENARIO(models);
    SCENARIO(descriptors);
    SCENARIO(events);
    SCENARIO(failed_runs);
    SCENARIO(defaults);
    SCENARIO(threads);
    return argc != 3;
}
