// Launches whose handles and arguments are unusual or wrong. The grid's x numbers them.
#include "program.h"

#include <sys/mman.h>

// A copy of `bytes` that ends at an unreadable page.
static void *at_page_end(const void *bytes, size_t size) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ENSURE(!mprotect(pages + 4096, 4096, PROT_NONE));
    return memcpy(pages + 4096 - size, bytes, size);
}

#define LAUNCH(number, function, arguments, extra) \
    CALL(cuLaunchKernel, function, number, 1, 1, 32, 1, 1, 0, NULL, arguments, extra)
#define EXTRA(...) ((void *[]){__VA_ARGS__, CU_LAUNCH_PARAM_END})
#define BUFFER(at) CU_LAUNCH_PARAM_BUFFER_POINTER, at
#define SIZE(bytes) \
    CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t) { bytes }

int main(void) {
    use_device(0);
    CUfunction padded = load_kernel("padded", SIZES(1, 8, 2), NULL);
    CUfunction bare = load_kernel("bare", SIZES(0), NULL);
    void *unreadable = at_page_end("", 0);
    const char packed[18] = "A.......BBBBBBBBCC";
    void *buffer = at_page_end(packed, sizeof packed);
    void *exact[] = {at_page_end("a", 1), at_page_end("bbbbbbbb", 8), at_page_end("cc", 2)};
    void **arguments = at_page_end(exact, sizeof exact);

    LAUNCH(1, padded, arguments, NULL);
    LAUNCH(2, padded, NULL, EXTRA(BUFFER(buffer), SIZE(18)));
    LAUNCH(3, padded, NULL, EXTRA(SIZE(18), BUFFER(buffer)));
    LAUNCH(4, bare, NULL, NULL);
    LAUNCH(5, bare, unreadable, NULL);

    LAUNCH(6, padded, NULL, NULL);
    LAUNCH(7, padded, ((void *[]){exact[0], NULL, exact[2]}), NULL);
    LAUNCH(8, padded, NULL, EXTRA((void *)0x77, unreadable));
    LAUNCH(9, padded, NULL, EXTRA(BUFFER(at_page_end(packed, 4)), SIZE(4)));
    LAUNCH(10, padded, NULL, EXTRA(BUFFER(unreadable)));
    LAUNCH(11, padded, NULL, EXTRA(BUFFER(NULL), SIZE(18)));
    LAUNCH(12, padded, NULL, EXTRA(BUFFER(unreadable), CU_LAUNCH_PARAM_BUFFER_SIZE, NULL));
    LAUNCH(13, unreadable, unreadable, NULL);
    LAUNCH(14, NULL, unreadable, NULL);
    CALL(cuLaunchKernel, padded, 15, 1, 1, 2048, 1, 1, 0, NULL, arguments, NULL);
    CALL(cuLaunchKernel, padded, 16, 1, 1, 32, 1, 1, 0, unreadable, arguments, NULL);
    CUlaunchConfig no_attributes = {17, 1, 1, 32, 1, 1, .numAttrs = 3};
    CALL(cuLaunchKernelEx, &no_attributes, padded, arguments, NULL);
    CALL(cuLaunchKernelEx, NULL, padded, arguments, NULL);
    CALL(cuLaunchCooperativeKernelMultiDevice, NULL, 2, 0);
    CALL(cuGraphLaunch, unreadable, NULL);
    CALL(cuMemcpy2D, NULL);
    CALL(cuMemAlloc, NULL, 16);
    MUST(cuCtxSetCurrent, NULL);
    LAUNCH(18, padded, arguments, NULL);
    use_device(0);
    LAUNCH(19, padded, arguments, NULL);
}
