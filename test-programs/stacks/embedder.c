// usage: embedder LIBPYTHON. Launches before it opens Python as a local library, and from within it.
#include "program.h"

static CUfunction saxpy;

static void launch(void) { launch_saxpy(saxpy, 1, 0, NULL); }

static void launch_and_exit(void) {
    launch();
    exit(0);
}

int main(int argc, char **argv) {
    use_device(0);
    saxpy = load_saxpy();
    launch();

    void *python = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    ENSURE(python);
    ((void (*)(void))dlsym(python, "Py_Initialize"))();
    void *(*function)(void *, void *, void *) = dlsym(python, "PyCFunction_NewEx");
    int (*publish)(const char *, void *) = dlsym(python, "PySys_SetObject");
    int (*run)(const char *) = dlsym(python, "PyRun_SimpleString");

    // A PyMethodDef with METH_NOARGS. The script ends in the call, which so need return nothing.
    void *method[] = {"launch", launch_and_exit, (void *)4, NULL};
    publish("launch", function(method, NULL, NULL));
    run("import sys\ndef step():\n    sys.launch()\nstep()");
    return 1;
}
