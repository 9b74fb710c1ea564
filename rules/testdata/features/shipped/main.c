#include <dlfcn.h>
#include <stdio.h>

void outer(void);

__attribute__((always_inline)) static inline void inlined(void) { outer(); }

int main(void) {
  inlined();
#ifdef PLUGIN
  void *plugin = dlopen(PLUGIN, RTLD_NOW);
  if (!plugin) return puts(dlerror()), 1;
  ((void (*)(void))dlsym(plugin, "plugin"))();
#endif
}
