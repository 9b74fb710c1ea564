// A frame that belongs to libgcc's personality routine for C.
#include <stdio.h>

static void leave(int *kind) { printf("leave C %d\n", *kind); }

void through_c(void (*next)(int), int kind) {
  __attribute__((cleanup(leave))) int guard = kind;
  next(kind);
}
