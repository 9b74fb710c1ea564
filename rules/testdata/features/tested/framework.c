// Has main, as gtest_main does, and does far more work than the code that it tests.
int run_test(int argc, char **argv);

__attribute__((noinline)) void run_framework(void) {
  static volatile unsigned noise;
  for (unsigned i = 0; i < 1000000; i++) noise += i % 3 ? i : 1;
}

int main(int argc, char **argv) {
  run_framework();
  return run_test(argc, argv);
}
