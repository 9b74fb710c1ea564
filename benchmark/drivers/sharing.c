// Two threads that count in neighbouring globals, and so fight over one cache line.
// gcc keeps them in this order with -fno-toplevel-reorder.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

long rounds;
_Alignas(64) volatile int produced;
volatile int produced_bytes, consumed;

static void *produce(void *unused) {
  for (long i = rounds; i > 0; i--) {
    __atomic_fetch_add(&produced, 1, __ATOMIC_RELAXED);
    produced_bytes = (int)(i & 63);
  }
  return unused;
}

static void *consume(void *unused) {
  for (long i = rounds; i > 0; i--) __atomic_fetch_add(&consumed, 1, __ATOMIC_RELAXED);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t producer, consumer;
  rounds = atol(argv[argc - 1]);
  pthread_create(&producer, NULL, produce, NULL);
  pthread_create(&consumer, NULL, consume, NULL);
  pthread_join(producer, NULL);
  pthread_join(consumer, NULL);
  printf("%d %d %d\n", produced, produced_bytes, consumed);
}
