/* Runs a native file on x = [1, 2, 3], and prints its output. Arguments: onnxruntime's library, the model, its library.
 * The wheel of onnxruntime has no header, so its functions are taken by their positions in OrtApi. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    GetErrorMessage = 2, CreateEnv = 3, CreateSession = 7, Run = 9, CreateSessionOptions = 10,
    CreateTensorWithDataAsOrtValue = 49, GetTensorMutableData = 51, CreateCpuMemoryInfo = 69,
    RegisterCustomOpsLibrary_V2 = 228,
};
typedef void *P;
static P *api;

static void check(P status) {
    if (status) {
        fprintf(stderr, "%s\n", ((const char *(*)(P))api[GetErrorMessage])(status));
        exit(1);
    }
}
#define CALL(name, types, ...) check(((P(*) types)api[name])(__VA_ARGS__))

int main(int argc, char **argv) {
    P runtime = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!runtime) return 2;
    P *base = ((P * (*)(void)) dlsym(runtime, "OrtGetApiBase"))();
    api = ((P * (*)(uint32_t)) base[0])(17);

    P environment, options, session, memory, input, output = NULL;
    float x[] = {1, 2, 3}, *y;
    int64_t shape[] = {3};
    const char *input_name = "x", *output_name = "output";
    CALL(CreateEnv, (int, const char *, P), 3, "test", &environment);
    CALL(CreateSessionOptions, (P), &options);
    CALL(RegisterCustomOpsLibrary_V2, (P, P), options, argv[3]);
    CALL(CreateSession, (P, P, P, P), environment, argv[2], options, &session);
    CALL(CreateCpuMemoryInfo, (int, int, P), 1, 0, &memory);
    CALL(CreateTensorWithDataAsOrtValue, (P, P, size_t, P, size_t, int, P), memory, x, sizeof x, shape, 1, 1, &input);
    CALL(Run, (P, P, P, P, size_t, P, size_t, P), session, NULL, &input_name, &input, 1, &output_name, 1, &output);
    CALL(GetTensorMutableData, (P, P), output, &y);
    printf("%.9g %.9g %.9g\n", y[0], y[1], y[2]);
    return 0;
}
