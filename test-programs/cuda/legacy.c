// usage: legacy vector_add.fatbin
// Does by hand what nvcc generated up to CUDA 9.1: registers a kernel and launches it in three calls.
// The kit of that age has libraries only, hence the declarations.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    unsigned x, y, z;
} dim3;

void **__cudaRegisterFatBinary(void *wrapper);
void __cudaUnregisterFatBinary(void **handle);
void __cudaRegisterFunction(void **handle, void *stub, const char *symbol, const char *name, int thread_limit,
                            void *tid, void *bid, void *block, void *grid, void *warp_size);
int cudaConfigureCall(dim3 grid, dim3 block, size_t shared_bytes, void *stream);
int cudaSetupArgument(const void *argument, size_t size, size_t offset);
int cudaLaunch(const void *stub);

static void stub(void) {}

static void launch(unsigned blocks, unsigned n) {
    int configured = cudaConfigureCall((dim3){blocks, 2, 1}, (dim3){64, 1, 1}, 128, NULL);
    // One variable serves every argument, so each has to be copied during its own call.
    uint64_t pointer;
    for (size_t i = 0; i < 3; i++) {
        pointer = 0x1000 * (i + 1);
        cudaSetupArgument(&pointer, sizeof pointer, 8 * i);
    }
    int set_up = cudaSetupArgument(&n, sizeof n, 24);
    printf("{\"configure\":%d,\"setup\":%d,\"launch\":%d}\n", configured, set_up, cudaLaunch(stub));
}

int main(int argc, char **argv) {
    static uint64_t fatbin[1 << 14];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file || !fread(fatbin, 1, sizeof fatbin, file) || !feof(file)) return 2;
    static struct {
        uint32_t magic, version;
        void *fatbin, *unused;
    } wrapper = {0x466243b1, 1, fatbin, NULL};

    const char *symbol = "_Z10vector_addIfjEvPKT_S2_PS0_T0_";
    void **handle = __cudaRegisterFatBinary(&wrapper);
    __cudaRegisterFunction(handle, stub, symbol, symbol, -1, NULL, NULL, NULL, NULL, NULL);
    launch(3, 100);
    launch(5, 200);
    __cudaUnregisterFatBinary(handle);
}
