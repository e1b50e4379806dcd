/* Starts Python before cffi can. Left to itself, cffi would miss the virtual environment, fail in a
   library that was opened with RTLD_LOCAL, and then return 0, which ONNXIFI reads as success. */
#include <dlfcn.h>
#include <pthread.h>

static int started;

static PyStatus start_interpreter(void) {
    /* The locale, signals and standard streams belong to the host. */
    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.configure_locale = 0;
    early.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&early);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = config.configure_c_stdio = 0;
    status = PyConfig_SetBytesString(&config, &config.executable, python_executable);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

static void start_once(void) {
    /* Extension modules expect to find Python's symbols among the global ones. */
    Dl_info python;
    if (dladdr((void *)Py_IsInitialized, &python))
        dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
    if (!Py_IsInitialized()) {
        PyStatus status = start_interpreter();
        if (PyStatus_Exception(status)) {
            fprintf(stderr, "castiron: cannot start %s: %s\n", python_executable,
                    status.err_msg ? status.err_msg : "it exited");
            return;
        }
        PyEval_SaveThread();
    }
    PyGILState_STATE state = PyGILState_Ensure();
#if PY_VERSION_HEX < 0x030C0000
    /* cffi borrows this type's tp_version_tag as a lock, and aborts if the host has caused it to be
       set. This clears it. */
    PyType_Modified(&PyCapsule_Type);
#endif
    started = cffi_start_python() == 0;
    PyGILState_Release(state);
}

static int python_is_running(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    return started;
}
