extern "C" int printf(const char*, ...);
struct Pair {
  int seed, count;
};
int observe(int value, int step);
int apply(int (*function)(int), int value);
int twice(int value);
