// Runs work.cc, for 1000 rounds or as many as the argument says.
#include <stdio.h>
#include <stdlib.h>
extern volatile long v;
extern long (*volatile steps[4])(long);
long often(long), seldom(long), work(long), unrolled(long), direct_tail(long), indirect_tail(long), one_line(long);

long elsewhere(long x) {
  return v ^ x;
}

int main(int argc, char **argv) {
  long rounds = argc > 1 ? atol(argv[1]) : 1000;
  steps[0] = seldom;
  steps[1] = steps[2] = steps[3] = often;
  long sum = work(rounds) + unrolled(1003);
  for (long i = 0; i < 40; i++)
    sum += direct_tail(i) + indirect_tail(i) + one_line(i);
  printf("%ld\n", sum);
}
