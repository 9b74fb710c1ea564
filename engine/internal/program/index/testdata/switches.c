// Functions that a memo serves: with switches, cold parts, tail calls, and uses of the GOT.
#include <stdio.h>
#include <stdlib.h>

volatile int total;
int (*volatile next)(int);

__attribute__((cold, noinline)) void complain(int n) { fprintf(stderr, "bad %d\n", n); }

#define CASES(a) \
  case a: total += 3; break; \
  case a + 1: total ^= n; break; \
  case a + 2: total *= 7; complain(n); break; \
  case a + 3: total -= 11; break; \
  case a + 4: total >>= 1; break; \
  case a + 5: total = -total; break;

int once(int n) {
  switch (n) { CASES(0) }
  return next(total);
}

int looped(int count) {
  for (int n = 0; n < count; n++) {
    switch (n % 9) { CASES(1) }
    switch (total & 7) { CASES(2) }
    if (total == 12345) complain(total);
  }
  return total;
}

int labelled(int n) {
  static void *const labels[] = {&&add, &&halve, &&done};
  goto *labels[n % 3];
add:
  total += n;
  goto *labels[total % 3u];
halve:
  total /= 2;
  goto *labels[2 - (total & 1)];
done:
  return total;
}

int main(int argc, char **argv) {
  next = abs;
  printf("%d %d %d %s\n", once(argc), looped(argc), labelled(argc), argv[0]);
  return *(unsigned char *)__builtin_return_address(0) == 0;
}
