/* Before 3.14, an exiting interpreter calls pthread_exit on any other thread that asks for the GIL. That would unwind
   our C++ frames, which release Python objects and may not throw. In C, a cleanup handler runs before any of them is
   reached, and there the thread waits for the process to end, as it does in later Pythons. */
#include "gil.h"

#include <pthread.h>
#include <unistd.h>

static void sleep_for_good(void* unused) {
  (void)unused;
  for (;;) pause();
}

void retake_gil(PyThreadState* thread) {
  pthread_cleanup_push(sleep_for_good, NULL);
  PyEval_RestoreThread(thread);
  pthread_cleanup_pop(0);
}
