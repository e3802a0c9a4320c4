// As much of CUDA's runtime as lets onnxruntime's CUDA provider load, place nodes, allocate and copy without a GPU.
// The device's memory is the host's. None of the provider's own kernels can run, so a launch fails, and is counted.
#include <driver_types.h>
#include <stdlib.h>
#include <string.h>

int refusals;
static int last_error;

int refuse(void) { return refusals++, last_error = cudaErrorNotSupported; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = 0;
    return error;
}

const char *describe(void) { return "there is no GPU"; }
int create(void **handle) { return *handle = calloc(1, 64), 0; }
void *__cudaRegisterFatBinary(void) { return calloc(1, 8); }
size_t cudnnGetVersion(void) { return 91400; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaDriverGetVersion(int *version) { return *version = 13000, 0; }
int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *number) { return *number = 0, 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0, 0; }
int cudaMemGetInfo(size_t *free, size_t *total) { return *free = *total = 1ul << 34, 0; }

int cudaGetDeviceProperties(struct cudaDeviceProp *properties) {
    *properties = (struct cudaDeviceProp){
        .major = 8,
        .warpSize = 32,
        .multiProcessorCount = 108,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxGridSize = {2147483647, 65535, 65535},
        .maxThreadsDim = {1024, 1024, 64},
        .sharedMemPerBlock = 49152,
        .totalGlobalMem = 1ul << 34,
    };
    return 0;
}

int cudaMalloc(void **memory, size_t size) { return posix_memalign(memory, 256, size); }
int cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }
int cudaFree(void *memory) { return free(memory), 0; }
int cudaFreeHost(void *memory) { return free(memory), 0; }
int cudaMemcpy(void *target, const void *source, size_t size) { return memmove(target, source, size), 0; }
int cudaMemcpyAsync(void *target, const void *source, size_t size) { return cudaMemcpy(target, source, size); }
int cudaMemsetAsync(void *target, int byte, size_t size) { return memset(target, byte, size), 0; }
