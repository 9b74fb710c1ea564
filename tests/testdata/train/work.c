// work(n) calls leaf n times. Through a pointer, it calls rare for each fourth i and common for the others.
#define KEPT __attribute__((noipa))

KEPT int leaf(int i) { return i * 3 + 1; }
KEPT int rare(int i) { return i ^ 0x55; }
KEPT int common(int i) { return i + 7; }
int (*handlers[])(int) = {rare, common};

KEPT long work(int n) {
  long sum = 0;
  for (int i = 0; i < n; i++) sum += leaf(i) + handlers[i % 4 != 0](i);
  return sum;
}
