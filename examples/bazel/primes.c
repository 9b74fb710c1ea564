// Counts the primes below a limit.
#include <stdio.h>
#include <stdlib.h>

static int is_prime(long n) {
  if (n % 2 == 0) return n == 2;
  for (long divisor = 3; divisor * divisor <= n; divisor += 2) {
    if (n % divisor == 0) return 0;
  }
  return n > 1;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: primes LIMIT\n", stderr);
    return 2;
  }
  long limit = atol(argv[1]), count = 0;
  for (long n = 0; n < limit; n++) count += is_prime(n);
  printf("%ld\n", count);
}
