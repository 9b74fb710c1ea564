// Lines that end in "break" get breakpoints. No header is read, so that it compiles quickly.
#include "shared.h"

static int table[64];
thread_local int calls;

struct Guard {
  int id;
  ~Guard() { calls += id; }
};

static inline int mix(int seed, int step) {
  int mixed = seed * 31 + step;
  if (mixed % 7 == 3) mixed = observe(mixed, step);  // break
  return mixed & 0xffff;
}

static inline int fold(Pair pair) {
  int sum = 0;
  for (int i = 0; i < pair.count; i++) {
    sum += mix(pair.seed + sum, i);
  }
  return sum;
}

__attribute__((noinline)) int classify(int kind, int value) {
  switch (kind % 6) {
    case 0: return observe(value, 0) + 1;
    case 1: return fold({value, 3}) - 2;
    case 2: table[value & 63]++; break;
    case 3: value = mix(value, kind); break;
    case 4: if (value % 2) throw value; break;
    default: value = apply(twice, value);
  }
  return observe(value, kind) ^ table[kind];  // break
}

__attribute__((noinline)) int guarded(int round, int value) {
  Guard guard{round};
  try {
    return classify(round, value);
  } catch (int thrown) {
    return observe(thrown, -1);
  }
}

int main() {
  int total = 1;
  for (int round = 0; round < 14; round++) {  // break
    total = (total + guarded(round, total + round)) % 1000 | 1;
    if (round % 5 == 4 && total > 2) total += guarded(4, total);  // break
  }
  printf("%d %d\n", total, calls);
}
