// Runs each case that probe_test.go links in under every setting of the
// arithmetic flags, and compares the machine state before and after its probe.
#include <stdio.h>
#include <string.h>

struct state { unsigned long registers[16], red_zone[16], flags; } before, after;
unsigned long flags;
__thread void *thread_target;
extern void (*cases[])(void), target(void);

int main(void) {
  thread_target = target;
  for (int i = 0; cases[i]; i++)
    for (flags = 0; flags <= 0x8d5; flags++) {
      if (flags & ~0x8d5) continue;
      cases[i]();
      if (memcmp(&before, &after, sizeof before) || (after.flags & 0x8d5) != flags) {
        printf("case %d changed the state with flags %#lx\n", i, flags);
        return 1;
      }
    }
  return 0;
}
