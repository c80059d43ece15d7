// For each number on its input, launches saxpy that many times more.
#include "program.h"

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    for (int done = 0, more; scanf("%d", &more) == 1; done += more) launch_saxpys(saxpy, done + 1, done + more, 0);
}
