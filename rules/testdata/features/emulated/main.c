#include <stdio.h>

__attribute__((noinline)) long steps(long n) {
  long count = 0;
  for (; n > 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
  return count;
}

int main(int argc, char** argv) { printf("%ld steps\n", steps(argc > 1 ? 97 : 27)); }
