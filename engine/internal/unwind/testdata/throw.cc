// Prints how exceptions of several kinds travel through cleanups and handlers.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>

#define APART __attribute__((noinline))

struct Guard {
  int id;
  ~Guard() { std::printf("leave %d\n", id); }
};
struct Own {};

APART void raise(int kind) {
  switch (kind) {
  case 0: throw kind;
  case 1: throw std::runtime_error(std::string(40, 'x'));
  case 2: throw Own();
  case 3: throw 2.5;
  }
}

APART long pushed(long a, long b, long c, long d, long e, long f, long g, long h) {
  raise(a);
  return b + c + d + e + f + g + h;
}

APART void limited(int kind) throw(int, Own, std::exception) {
  Guard guard{1};
  std::printf("sum %ld\n", pushed(kind, kind, kind, kind, kind, kind, kind, kind));
}

APART void realigned(int kind) {
  alignas(64) volatile char fixed[64];
  volatile char *varying = static_cast<char *>(__builtin_alloca(kind + 1));
  fixed[0] = varying[0] = kind;
  Guard guard{2};
  limited(fixed[0]);
}

extern "C" void through_c(void (*)(int), int);

APART void nested(int kind) {
  try {
    Guard guard{3};
    try {
      through_c(realigned, kind);
    } catch (int value) {
      std::printf("int %d\n", value);
      raise(3);
    }
  } catch (const std::exception &error) {
    std::printf("error %s\n", error.what());
    throw;
  } catch (double) {
    std::puts("double");
  }
}

APART void sealed(int kind) noexcept { raise(kind); }

int main() {
  std::set_unexpected([] { std::puts("unexpected"); throw Own(); });
  std::set_terminate([] { std::puts("terminate"); std::exit(0); });
  for (int kind = 0; kind < 5; kind++) {
    try {
      nested(kind);
    } catch (Own &) {
      std::puts("own");
    } catch (...) {
      std::puts("other");
    }
  }
  try {
    sealed(std::rand() & 1);
  } catch (...) {
  }
  return 1;
}
