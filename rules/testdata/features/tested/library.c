// The code that the program shares with its tests. Each function is run by one test only.
#include "tested/library.h"

static volatile unsigned state = 1;

#define DEFINE(name, factor)                        \
  unsigned name(unsigned rounds) {                  \
    for (unsigned i = 0; i < rounds; i++) {         \
      if (state % 2) state = state * factor + 1;    \
      else state = state / 2 + 7;                   \
    }                                               \
    return 1;                                       \
  }

DEFINE(by_program, 3)
DEFINE(by_static, 5)
DEFINE(by_dynamic, 7)
DEFINE(by_stripped, 9)
DEFINE(by_wrapped, 11)
DEFINE(by_none, 13)

// With -fPIC this is one jump, and in the program a whole loop.
__attribute__((flatten)) unsigned ByWayOfInlined(unsigned rounds) { return by_dynamic(rounds); }
