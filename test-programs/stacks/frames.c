// usage: frames SCENARIO [PLUGIN...]. Launches from awkward stacks. Where libgcc can unwind one,
// prints its answer as a line of JSON: the frames above the function that launches.
#include "program.h"

#include <alloca.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#define FRAME __attribute__((noipa)) static
// Keeps a call from becoming a jump, and a variable from being dropped.
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

enum { PAGE = 4096, SMALL_STACK = 64 << 10 };

static CUcontext context;
static CUfunction saxpy;

FRAME void launch_quietly(void) {
    launch_saxpy(saxpy, 1, 0, NULL);
    KEEP(0);
}

FRAME void launch(void) {
    static void *addresses[1024];
    int count = backtrace(addresses, COUNT(addresses));
    SAY("[");
    for (int i = 1; i < count; i++) {
        Dl_info info;
        struct link_map *object;
        ENSURE(dladdr1(addresses[i], &info, (void **)&object, RTLD_DL_LINKMAP));
        SAY("%s[\"%s\",\"%#lx\"]", i > 1 ? "," : "", basename(info.dli_fname),
            (uintptr_t)addresses[i] - object->l_addr);
    }
    SAY("]\n");
    launch_saxpy(saxpy, 1, 0, NULL);
    KEEP(0);
}

static int compare(const void *left, const void *right) {
    launch();
    return left < right;
}

FRAME void through_libc(void) {
    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare);
}

// With an alignment and a size that is not constant, GCC finds the frame by an expression.
FRAME void realigned(int size) {
    _Alignas(64) char aligned[64];
    KEEP(aligned);
    KEEP(alloca(size));
    through_libc();
    KEEP(0);
}

FRAME void growing(int size) {
    KEEP(alloca(size));
    realigned(size);
    KEEP(0);
}

FRAME void recurse(int depth) {
    if (depth) recurse(depth - 1);
    else launch();
    KEEP(0);
}

static void *on_thread(void *body) {
    MUST(cuCtxSetCurrent, context);
    ((void (*)(void))body)();
    return NULL;
}

static void awkward_frames(void) {
    for (int size = 16; size < 20000; size *= 8) growing(size);
}

static void launch_often(void) {
    for (volatile int i = 0; i < 50; i++) launch_quietly();
}

// With a page that cannot be read at each end.
static stack_t guarded_stack(void) {
    char *all = mmap(NULL, SMALL_STACK + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ENSURE(!mprotect(all + PAGE, SMALL_STACK, PROT_READ | PROT_WRITE));
    return (stack_t){.ss_sp = all + PAGE, .ss_size = SMALL_STACK};
}

static void on_coroutine(void (*body)(void)) {
    static ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = guarded_stack();
    coroutine.uc_link = &caller;
    makecontext(&coroutine, body, 0);
    swapcontext(&caller, &coroutine);
    munmap(coroutine.uc_stack.ss_sp, SMALL_STACK);
}

static void on_signal(int number) { through_libc(); }

// Calls `body` with `rbp` as given, under unwind information that says its frame is there.
void lie(uintptr_t frame_pointer, void (*body)(void));
__asm__(".text\nlie:\n.cfi_startproc\npush %rbp\nmov %rdi, %rbp\n.cfi_def_cfa %rbp, 16\n"
        ".cfi_offset %rbp, -16\ncall *%rsi\npop %rbp\nret\n.cfi_endproc");

static void lies(void) {
    uintptr_t unreadable = (uintptr_t)guarded_stack().ss_sp - PAGE;
    uintptr_t next_page = (uintptr_t)__builtin_frame_address(0) / PAGE * PAGE + PAGE;
    uintptr_t places[] = {0, 3, unreadable, next_page, next_page - 12, 1ul << 47, -8ul, -24ul};
    for (size_t i = 0; i < COUNT(places); i++) lie(places[i], launch_quietly);
}

static void generated_code(void) {
    // push %rax; call *%rdi; pop %rax; ret
    const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    ENSURE(!mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    SAY("%p\n", page + 3);
    ((void (*)(void (*)(void)))page)(launch_quietly);
}

static void plugins(char **paths) {
    void *first = NULL;
    for (; *paths; paths++) {
        void *plugin = dlopen(*paths, RTLD_NOW), *call = dlsym(plugin, "call");
        first = first ?: call;
        ENSURE(call == first);
        ((void (*)(void (*)(void)))call)(launch);
        dlclose(plugin);
    }
}

int main(int argc, char **argv) {
    const char *scenario = argv[1];
    context = use_device(0);
    saxpy = load_saxpy();
    if (IS(scenario, "plain")) awkward_frames();
    if (IS(scenario, "deep")) recurse(1000);
    if (IS(scenario, "coroutine")) on_coroutine(awkward_frames);
    if (IS(scenario, "generated")) generated_code();
    if (IS(scenario, "plugins")) plugins(argv + 2);
    if (IS(scenario, "exit")) atexit(awkward_frames);
    if (IS(scenario, "lies")) {
        lies();
        on_coroutine(lies);
    }
    if (IS(scenario, "signal")) {
        stack_t stack = guarded_stack();
        ENSURE(!sigaltstack(&stack, NULL));
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1);
    }
    if (IS(scenario, "small-thread")) {
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, SMALL_STACK);
        ENSURE(!pthread_create(&thread, &attributes, on_thread, awkward_frames));
        pthread_join(thread, NULL);
    }
    if (IS(scenario, "threads")) {
        for (int round = 0; round < 2; round++) {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) threads[i] = spawn(on_thread, launch_often);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        }
    }
    if (IS(scenario, "fork")) {
        for (volatile int turn = 0; turn < 2; turn++) {
            recurse(0);
            if (!turn && fork()) return wait(NULL) < 0;
        }
    }
}
