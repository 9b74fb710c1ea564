// Training only computes. With an argument, control leaves the same hot functions in every other way.
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP extern "C" __attribute__((noinline, used))
#else
#define KEEP extern "C" __attribute__((noipa, used))
#endif

enum Path { Compute, Throw, Cancel, Trace, Signal, Jump, Fork, Switch };
static thread_local int destroyed;
static int cancelled, frames, signalled, forked, switched;
static sigjmp_buf back;
static ucontext_t outer, inner;
static int* volatile nowhere;

struct Guard {
  Path path;
  ~Guard() {
    if (++destroyed == 4 && path == Cancel) cancelled++;
  }
};
struct Error {
  virtual int code() const { return 0; }
  virtual ~Error() {}
};
struct Specific : Error {
  int code() const override { return 1; }
};

KEEP unsigned work(Path path, unsigned sum) {
  switch (path) {
    case Compute:
      for (unsigned i = 0; i < 50; i++) sum = sum & 1 ? sum * 3 + i : sum / 2;
      break;
    case Throw:
      throw Specific();
    case Cancel:
      pthread_cancel(pthread_self());
      pause();
      break;
    case Trace: {
      // The calls of descend from itself return to one place.
      void* stack[32];
      int depth = backtrace(stack, 32);
      frames = 1;
      for (int i = 2; i < depth; i++) frames += stack[i] == stack[3];
      break;
    }
    case Signal:
      sum += *nowhere;
      break;
    case Jump:
      siglongjmp(back, 1);
    case Fork:
      if (fork() == 0) _exit(work(Compute, 7) % 100 + 1);
      wait(&forked);
      forked = WEXITSTATUS(forked) == work(Compute, 7) % 100 + 1;
      break;
    case Switch:
      swapcontext(&inner, &outer);
      switched++;
  }
  return sum;
}

static unsigned (*volatile worker)(Path, unsigned) = work;

KEEP unsigned descend(Path path, int depth) {
  Guard guard{path};
  return depth == 0 ? worker(path, 27) : descend(path, depth - 1) * 5 + depth;
}

static void on_fault(int) {
  void* stack[32];
  // The unwinder gets through the signal's frame, work and four of descend.
  signalled = backtrace(stack, 32) >= 8;
  siglongjmp(back, 1);
}

int main(int argc, char**) {
  unsigned sum = 0;
  for (int i = 0; i < 200; i++) sum += descend(Compute, i % 4);
  printf("%u %d %d\n", sum, destroyed, worker == work);
  if (argc == 1) return 0;

  volatile int thrown = 0, jumped = 0;
  try {
    destroyed = 0;
    descend(Throw, 3);
  } catch (const Error& error) {
    thrown = error.code() && destroyed == 4;
  }
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void*) { return (void*)(long)descend(Cancel, 3); }, nullptr);
  pthread_join(thread, nullptr);
  descend(Trace, 3);
  signal(SIGSEGV, on_fault);
  if (!sigsetjmp(back, 1)) descend(Signal, 3);
  signal(SIGSEGV, SIG_DFL);
  if (sigsetjmp(back, 1)) jumped = 1; else descend(Jump, 3);
  descend(Fork, 3);
  static char stack[1 << 16];
  getcontext(&inner);
  inner.uc_stack = {stack, 0, sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, [] { descend(Switch, 3); }, 0);
  swapcontext(&outer, &inner);
  swapcontext(&outer, &inner);
  printf("thrown %d cancelled %d frames %d signalled %d jumped %d forked %d switched %d\n", thrown, cancelled, frames, signalled, jumped, forked, switched);
}
