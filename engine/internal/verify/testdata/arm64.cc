// A small program with one of everything that a rewrite for AArch64 must carry over. The rest is in arm64.S.
#include <cstdio>
#include <cstdlib>

#define APART extern "C" __attribute__((noinline))

extern "C" {
int switcher(int), pinned(int), signer(int), marking(int), veneered(const int *), locker(int *);
int reuser(int), viaScratch(), hopping(), constants(), inlining(int), jumper(int), looker();
int (*hoister(int))(int);
int (*unmoved())(int);
}

APART void thrower(int kind) {
  if (kind == 1) throw kind;
}

APART int catcher(int kind) {
  try {
    thrower(kind);
  } catch (int) {
    return 1;
  }
  return 0;
}

APART int chooser(unsigned n) {
  switch (n) {
  case 0: return std::puts("none");
  case 1: return catcher(1) * 3;
  case 2: return catcher(0) - 7;
  case 3: return std::putchar('4') ^ 5;
  case 4: return pinned(n) + 2;
  case 5: return signer(n) * 5;
  }
  return -1;
}

#include "pointers.h"

#ifdef FAR
// This puts the new code out of a branch's reach.
char room[130 << 20];
#endif

int main(int count, char **) {
  int cells[2] = {count, 5};
  int sum = stepper("\1\2\1") + inlining(count) + marking(count) + constants() + veneered(cells) + locker(cells) + looker() + hopping();
  sum += (stored == compared) + (unmoved() == stored) + (hoister(count) == stored);
  for (int n = 0; n < count + 6; n++) sum = sum * 3 + chooser(n) + switcher(n) + reuser(n) + viaScratch() + jumper(n);
  std::printf("sum %d\n", sum);
}
