// Prints where the headers of one CPython put the fields that the shim reads, in the words of
// shim/src/knowledge/python/layout.rs.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define AT(name, type, field) printf(name ": %zu,\n", offsetof(type, field))
#define MAYBE_AT(name, type, field) printf(name ": Some(%zu),\n", offsetof(type, field))
#define NONE(name) puts(name ": None,")

int main(void) {
    printf("minor: %d,\n", PY_MINOR_VERSION);
#if PY_MINOR_VERSION == 10
    AT("thread_frame", PyThreadState, frame);
    NONE("cframe_frame");
#elif PY_MINOR_VERSION <= 12
    AT("thread_frame", PyThreadState, cframe);
    MAYBE_AT("cframe_frame", _PyCFrame, current_frame);
#else
    AT("thread_frame", PyThreadState, current_frame);
    NONE("cframe_frame");
#endif

#if PY_MINOR_VERSION == 10
    AT("frame_previous", PyFrameObject, f_back);
    AT("frame_code", PyFrameObject, f_code);
    AT("frame_instruction", PyFrameObject, f_lasti);
#else
    AT("frame_previous", _PyInterpreterFrame, previous);
#if PY_MINOR_VERSION <= 12
    AT("frame_code", _PyInterpreterFrame, f_code);
    AT("frame_instruction", _PyInterpreterFrame, prev_instr);
#else
    AT("frame_code", _PyInterpreterFrame, f_executable);
    AT("frame_instruction", _PyInterpreterFrame, instr_ptr);
#endif
#endif
#if PY_MINOR_VERSION >= 12
    MAYBE_AT("frame_owner", _PyInterpreterFrame, owner);
#else
    NONE("frame_owner");
#endif

    AT("code_file", PyCodeObject, co_filename);
    AT("code_name", PyCodeObject, co_name);
#if PY_MINOR_VERSION == 10
    NONE("code_qualified_name");
#else
    MAYBE_AT("code_qualified_name", PyCodeObject, co_qualname);
#endif
    AT("code_first_line", PyCodeObject, co_firstlineno);
    AT("code_lines", PyCodeObject, co_linetable);
#if PY_MINOR_VERSION == 10
    NONE("code_instructions");
#else
    printf("code_instructions: Some((%zu, %zu)),\n", offsetof(PyCodeObject, co_code_adaptive),
           offsetof(PyCodeObject, _co_firsttraceable));
#endif
    printf("ascii_text: %zu,\n", sizeof(PyASCIIObject));
    printf("compact_text: %zu,\n", sizeof(PyCompactUnicodeObject));

    // What is the same in every version.
    _Static_assert(offsetof(PyObject, ob_type) == 8, "OBJECT_TYPE");
    _Static_assert(offsetof(PyTypeObject, tp_name) == 24, "TYPE_NAME");
    _Static_assert(offsetof(PyBytesObject, ob_base.ob_size) == 16, "LENGTH");
    _Static_assert(offsetof(PyASCIIObject, length) == 16, "LENGTH");
    _Static_assert(offsetof(PyBytesObject, ob_sval) == 32, "BYTES_DATA");
    _Static_assert(offsetof(PyASCIIObject, state) == 32, "STRING_STATE");
    _Static_assert(offsetof(PyUnicodeObject, data) == sizeof(PyCompactUnicodeObject), "compact_text");
#if PY_MINOR_VERSION >= 14
    _Static_assert(FRAME_OWNED_BY_INTERPRETER == 3, "FIRST_INTERNAL_OWNER");
#elif PY_MINOR_VERSION >= 12
    _Static_assert(FRAME_OWNED_BY_CSTACK == 3, "FIRST_INTERNAL_OWNER");
#endif
    PyASCIIObject string = {.state = {.kind = 7, .compact = 1, .ascii = 1}};
    return ((unsigned char *)&string)[32] != (7 << 2 | 1 << 5 | 1 << 6);
}
