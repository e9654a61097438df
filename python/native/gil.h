#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

/* PyEval_RestoreThread, except that a daemon thread which returns to an exiting interpreter sleeps for good. */
void retake_gil(PyThreadState* thread);

#ifdef __cplusplus
}
#endif
