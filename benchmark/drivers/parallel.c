// Usage: parallel threads|forks COUNT tight|branches|calls ROUNDS
// Runs one loop in COUNT threads or forked processes at once. The loops are the worst cases for counters: almost no work between two.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long rounds;

static uint64_t next(uint64_t x) { return x * 6364136223846793005u + 1442695040888963407u; }

static void *tight(void *seed) {
  uint64_t x = (uintptr_t)seed;
  for (long i = 0; i < rounds; i++) x = next(x);
  return (void *)x;
}

__attribute__((noinline)) static uint64_t usual(uint64_t x) { return next(x); }
__attribute__((noinline)) static uint64_t seldom(uint64_t x) { return next(x ^ x >> 29); }

static void *branches(void *seed) {
  uint64_t x = (uintptr_t)seed;
  for (long i = 0; i < rounds; i++) x = i % 8 ? usual(x) : seldom(x);
  return (void *)x;
}

static uint64_t (*volatile steps[])(uint64_t) = {usual, usual, usual, seldom};

static void *calls(void *seed) {
  uint64_t x = (uintptr_t)seed;
  for (long i = 0; i < rounds; i++) x = steps[i % 4](x);
  return (void *)x;
}

int main(int argc, char **argv) {
  enum { MOST = 256 };
  int count = argc == 5 ? atoi(argv[2]) : 0;
  if (count < 1 || count > MOST) {
    fputs("usage: parallel threads|forks COUNT tight|branches|calls ROUNDS\n", stderr);
    return 2;
  }
  void *(*loop)(void *) = !strcmp(argv[3], "tight") ? tight : !strcmp(argv[3], "branches") ? branches : calls;
  rounds = atol(argv[4]) / count;
  pthread_t threads[MOST];
  int forks = !strcmp(argv[1], "forks");
  for (intptr_t i = 0; i < count; i++) {
    if (!forks && pthread_create(&threads[i], NULL, loop, (void *)i)) return 1;
    if (forks && fork() == 0) _exit((uintptr_t)loop((void *)i) >> 57);
  }
  uintptr_t sum = 0;
  for (int i = 0; i < count; i++) {
    void *result = NULL;
    int status = 0;
    if (forks ? wait(&status) < 0 : pthread_join(threads[i], &result)) return 1;
    sum += (uintptr_t)result + status;
  }
  printf("%lx\n", (unsigned long)sum);
}
