// Runs the probes that runtime_test.go links in. The first argument says how.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void count0(void), count1(void), call_recorded(void (*)(void));
extern char targets[]; // ret instructions

enum { ROUNDS = 20000 };

static void *work(void *unused) {
  for (int i = 0; i < ROUNDS; i++) {
    count0();
    call_recorded((void (*)(void))(targets + i % 10));
  }
  return unused;
}

#ifndef LIBRARY
// In a dynamic executable this runs before the start-up stub.
static void early(void) {
  count1();
  call_recorded((void (*)(void))(targets + 2));
}
__attribute__((used, section(".preinit_array"))) static void (*preinit)(void) = early;
#endif

int main(int argc, char **argv) {
  int error = errno;
  if (argc != 2) return 2;
  if (!strcmp(argv[1], "state")) {
    printf("errno %d, descriptor %d, %s\n", error, open("/dev/null", O_RDONLY), getenv("PROBE"));
    return 0;
  }
  if (!strcmp(argv[1], "threads")) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
  }
  if (!strcmp(argv[1], "fork")) fork();
  work(0);
  wait(0);
  if (!strcmp(argv[1], "_exit")) _exit(0);
  if (!strcmp(argv[1], "kill")) raise(SIGKILL);
  return 0;
}
