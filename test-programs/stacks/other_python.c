// Looks like a CPython of -DVERSION, with the extra symbol -DMARK, and dies if it is taken for one
// that can be read.
#include "program.h"

#ifdef VERSION
const unsigned long Py_Version = VERSION;
#endif
#ifdef MARK
void MARK(void) {}
#endif
void *PyGILState_GetThisThreadState(void) { abort(); }
int Py_IsFinalizing(void) { abort(); }

int main(void) {
    use_device(0);
    launch_saxpy(load_saxpy(), 1, 0, NULL);
}
