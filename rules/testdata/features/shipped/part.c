// The function PART says which file it was loaded from, and calls NEXT in another library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define TEXT(name) #name
#define NAME(name) TEXT(name)

void NEXT(void);

struct visit { int count; };
static struct visit visits;

__attribute__((always_inline)) static inline void inlined(Dl_info *info) { visits.count += dladdr(&visits, info); }

void PART(void) {
  Dl_info info;
  for (int i = 0; i < 100; i++) inlined(&info);
  printf("%s=%s\n", NAME(PART), realpath(info.dli_fname, NULL));
  NEXT();
}
