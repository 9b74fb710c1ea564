#include "shared.h"

volatile Pair last;

__attribute__((noinline)) int observe(int value, int step) {
  last.seed = value;
  for (int i = 0; i < step % 3; i++) last.count = last.count + i;
  return value + last.count;
}

int twice(int value) { return 2 * observe(value, 2); }

__attribute__((noinline)) int apply(int (*function)(int), int value) {
  if (value < 0) return 0;
  return function(value) + function(1);
}

int unused(int value) { return value > 3 ? observe(value, 9) : -value; }
