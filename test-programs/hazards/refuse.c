// refuse WHAT COMMAND...: runs COMMAND as if on a file system that lacks `fallocate`, `flock` or `mmap`; or on a
// kernel that lacks `close_range`.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

int main(int argc, char **argv) {
    struct sock_filter no_fallocate[] = {
        LOAD(nr),
        UNLESS(SYS_fallocate, 1),
        RETURN(SECCOMP_RET_ERRNO | EOPNOTSUPP),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_filter no_call[] = {
        LOAD(nr),
        UNLESS(strcmp(argv[1], "flock") ? SYS_close_range : SYS_flock, 1),
        RETURN(SECCOMP_RET_ERRNO | ENOSYS),
        RETURN(SECCOMP_RET_ALLOW),
    };
    // Only shared maps of files, since the loader needs private ones.
    struct sock_filter no_mmap[] = {
        LOAD(nr),
        UNLESS(SYS_mmap, 4),
        LOAD(args[3]),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, MAP_SHARED | MAP_ANONYMOUS),
        UNLESS(MAP_SHARED, 1),
        RETURN(SECCOMP_RET_ERRNO | ENODEV),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof no_fallocate / sizeof *no_fallocate, no_fallocate};
    if (!strcmp(argv[1], "flock") || !strcmp(argv[1], "close_range"))
        filter = (struct sock_fprog){sizeof no_call / sizeof *no_call, no_call};
    if (!strcmp(argv[1], "mmap")) filter = (struct sock_fprog){sizeof no_mmap / sizeof *no_mmap, no_mmap};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[2], argv + 2);
    perror("refuse");
    return 127;
}
