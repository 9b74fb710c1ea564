// Prints what it was started with. Arguments with a prefix check something instead, so that a
// training run fails if the rule got it wrong.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned work(unsigned rounds);
__attribute__((weak)) const char *stamp(void);

static const char *after(const char *arg, const char *prefix) {
  return strncmp(arg, prefix, strlen(prefix)) ? NULL : arg + strlen(prefix);
}

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }

static void print_home(const char *name, void *function) {
  Dl_info info;
  if (function && dladdr(function, &info)) printf("%s=%s\n", name, realpath(info.dli_fname, NULL));
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    const char *value;
    printf("[%s]", argv[i]);
    if ((value = after(argv[i], "argv0=")) && strcmp(value, argv[0])) return 10;
    if ((value = after(argv[i], "mode=")) && strcmp(value, variable("MODE"))) return 11;
    if ((value = after(argv[i], "file=")) && access(value, R_OK)) return 12;
    if ((value = after(argv[i], "exit="))) return work(10), atoi(value);
    if ((value = after(argv[i], "plugin="))) {
      void *plugin = dlopen(value, RTLD_NOW);
      if (!plugin) return 13;
      unsigned (*function)(unsigned) = dlsym(plugin, "work");
      function(100);
      print_home("plugin", function);
    }
  }
  printf("\nMODE=%s EXTRA=%s work=%u %s\n", variable("MODE"), variable("EXTRA"), work(1000), stamp ? stamp() : "");
  print_home("library", dlsym(RTLD_DEFAULT, "work"));
}
