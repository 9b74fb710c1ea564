#include <stdio.h>

__attribute__((noinline)) int steps(unsigned long n) {
  int count = 0;
  for (; n != 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
  return count;
}

int unused(void) { return puts("unused"); }

int main(int argc, char **argv) {
  (void)argv;
  printf("%d steps\n", steps(26 + argc));
}
