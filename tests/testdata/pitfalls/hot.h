// What the small programs share. Each is trained without arguments, and also run with one.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#define KEEP __attribute__((noinline, used))
#else
#define KEEP __attribute__((noipa, used))
#endif

// A function with a loop, a switch and a part that only the unseen path takes.
#define HOT(name)                              \
  KEEP unsigned name(int unseen) {             \
    unsigned sum = __LINE__;                   \
    for (unsigned i = 0; i < 3000; i++) {      \
      switch (unseen ? i % 9 : i % 3) {        \
        case 0: sum += i; break;               \
        case 1: sum ^= sum >> 3; break;        \
        case 2: sum = sum * 5 + 1; break;      \
        case 3: sum -= i * 7; break;           \
        case 4: sum = ~sum; break;             \
        case 5: sum += sum / (i | 1); break;   \
        case 6: sum = sum << 2 | sum >> 30;    \
      }                                        \
    }                                          \
    return sum;                                \
  }

#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

// LOSE keeps even postlink from following an address.
#define LOSE(address) ((char*)((uintptr_t)(address) ^ HIDE((uintptr_t)0)))

// HIDE keeps the compiler from knowing a value.
#define HIDE(value) ({ __typeof__(value) volatile hidden = (value); hidden; })
