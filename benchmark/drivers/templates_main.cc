// Runs each linked copy of templates.cc.
#include <cstdio>

static long (*copies[1000])(int);
static int count;

void announce(long (*work)(int)) { copies[count++] = work; }

int main() {
  long total = 0;
  for (int i = 0; i < count; i++) total += copies[i](500 + i);
  printf("%d copies, total %ld\n", count, total);
}
