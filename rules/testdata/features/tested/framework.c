// Does far more work than the code that it tests.
unsigned run_framework(unsigned (*test)(unsigned)) {
  static volatile unsigned noise;
  for (unsigned i = 0; i < 1000000; i++) noise += i % 3 ? i : 1;
  return test(1000);
}
