// Calls by_program as often as its argument says, or as a file says with -f.
#include <stdio.h>
#include <stdlib.h>

#include "tested/library.h"

// Its tests have another function of this name.
__attribute__((noinline)) void set_up(const char *text) { puts(text); }

int main(int argc, char **argv) {
  int calls = 0;
  if (argc == 2) calls = atoi(argv[1]);
  if (argc == 3 && fscanf(fopen(argv[2], "r"), "%d", &calls) != 1) return 1;
  if (argc > 3) set_up(by_static(9) + by_dynamic(9) * ByWayOfInlined(9) + by_stripped(9) + by_wrapped(9) + by_none(table[1]) == 5 ? "all ran" : "");
  while (calls-- > 0) by_program(100);
}
