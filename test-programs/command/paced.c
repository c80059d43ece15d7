// Starts the driver, says "ready", and launches saxpy as many times as each line of input asks.
#include "program.h"

int main(void) {
    use_device(0);
    CUfunction saxpy = load_saxpy();
    SAY("ready\n");
    for (int made = 0, count; scanf("%d", &count) == 1; made += count) {
        launch_saxpys(saxpy, made + 1, made + count, 0);
        SAY("%d\n", made + count);
    }
}
