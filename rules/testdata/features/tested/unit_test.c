#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tested/library.h"

__attribute__((noinline)) void set_up(unsigned rounds) {
  for (volatile double x = 1; rounds > 0; rounds--) x = x / 3 + rounds;
}

int run_test(int argc, char **argv) {
  if (argc != 3 || access(argv[1], R_OK) || strcmp(argv[2], "two words") || access(getenv("COUNT"), R_OK)) return 1;
  set_up(1000000);
  return TESTED(1000) != table[0];
}
