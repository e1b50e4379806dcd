/* The bundles "left" and "right" each rotate rows of 64 floats by one place. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "left.h"
#include "right.h"

enum { ROWS = 100, FLOAT = 1 };
static const int64_t shape[] = {ROWS, 64};
static float numbers[ROWS * 64];
static void *left_weights, *right_weights;

static void *load(const char *path, size_t size) {
    void *weights;
    FILE *file = fopen(path, "rb");
    assert(!posix_memalign(&weights, 64, size) && fread(weights, size, 1, file) && !fclose(file));
    return weights;
}

static void *there_and_back(void *unused) {
    left_context *left = left_create(left_weights, 2);
    right_context *right = right_create(right_weights, 3);
    castiron_tensor x = {numbers, shape, 2, FLOAT}, y;
    for (int i = 0; i < 3; i++, x = y) assert(!right_run(right, &x, &y));
    assert(((float *)x.data)[3] == numbers[0]);
    for (int i = 0; i < 3; i++, x = y) assert(!left_run(left, &x, &y));
    assert(!memcmp(x.data, numbers, sizeof numbers));
    left_destroy(left);
    right_destroy(right);
    return unused;
}

static void refused(left_context *left, castiron_tensor x, const char *message) {
    castiron_tensor y;
    assert(left_run(left, &x, &y) && strstr(left_error(left), message));
}

int main(int argc, char **argv) {
    left_weights = load("left.weights.bin", LEFT_WEIGHTS_SIZE);
    right_weights = load("right.weights.bin", RIGHT_WEIGHTS_SIZE);
    for (int i = 0; i < ROWS * 64; i++) numbers[i] = i + 1;
    there_and_back(NULL);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) assert(!pthread_create(&threads[i], NULL, there_and_back, NULL));
    for (int i = 0; i < 3; i++) assert(!pthread_join(threads[i], NULL));

    assert(!left_create(right_weights, 1) && strstr(left_error(NULL), "left.weights.bin"));
    assert(!left_create((char *)left_weights + 8, 1) && strstr(left_error(NULL), "aligned"));
    assert(!left_create(NULL, 1) && strstr(left_error(NULL), "NULL"));
    assert(!left_create(left_weights, -1) && strstr(left_error(NULL), "threads"));
    left_destroy(NULL);

    left_context *left = left_create(left_weights, 2);
    castiron_tensor x = {numbers, shape, 2, FLOAT}, y;
    const int64_t negative[] = {-1, 64}, huge[] = {1LL << 40, 64};
    assert(left_run(NULL, &x, &y) && left_run(left, NULL, &y) && left_run(left, &x, NULL));
    refused(left, (castiron_tensor){NULL, shape, 2, FLOAT}, "NULL for its data");
    refused(left, (castiron_tensor){numbers, NULL, 2, FLOAT}, "NULL for its shape");
    refused(left, (castiron_tensor){(char *)numbers + 1, shape, 2, FLOAT}, "aligned");
    refused(left, (castiron_tensor){numbers, shape, -1, FLOAT}, "rank 2");
    refused(left, (castiron_tensor){numbers, shape, 2, 999}, "not undefined");
    refused(left, (castiron_tensor){numbers, negative, 2, FLOAT}, "not [-1, 64]");
    refused(left, (castiron_tensor){numbers, huge, 2, FLOAT}, "longer than the limit");
    assert(!left_run(left, &x, &y) && !*left_error(left));

    if (argc > 1 && !strcmp(argv[1], "fork")) {
        int status;
        if (!fork()) { /* The child has the pool's state, but not its threads. */
            alarm(100);
            assert(!left_run(left, &x, &y) && ((float *)y.data)[0] == numbers[1]);
            left_destroy(left);
            _exit(0);
        }
        assert(wait(&status) > 0 && !status);
    }
    left_destroy(left);
    free(left_weights);
    free(right_weights);
    return 0;
}
