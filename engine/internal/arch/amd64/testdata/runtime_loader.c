// Runs the harness as a library: loader LIBRARY MODE [COUNTER_FOLDER].
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc > 3) setenv("POSTLINK_COUNTERS", argv[3], 1);
  void *library = dlopen(argv[1], RTLD_NOW);
  if (!library) return puts(dlerror()), 1;
  // As a loader that passes no arguments would call it.
  void (*stub)(long, long, long) = dlsym(library, "uncalled_stub");
  if (stub) stub(1, 0x1234, -1);
  int (*run)(int, char **) = dlsym(library, "main");
  return run(2, argv + 1);
}
