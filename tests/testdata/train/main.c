#include <stdio.h>
#include <stdlib.h>

long work(int n);

int main(int argc, char **argv) {
  printf("%ld\n", work(argc > 1 ? atoi(argv[1]) : 100));
  return 0;
}
