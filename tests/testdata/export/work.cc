// The scripts here expect the counts of this file's lines, counted from each function's name.
#define APART __attribute__((noinline))
volatile long v;
long (*volatile steps[4])(long);
long elsewhere(long);

APART long often(long x) { return v + x; }
APART long seldom(long x) { return v - x; }
APART long never(long x) { return v * x; }

inline long inner(long x)
{
  if (x % 10 == 0)
    v = v * 11;
  else
    v = v / 3 + v;
  return v;
}

APART long work(long n)
{
  long s = 0;
#pragma nounroll
  for (long i = 0; i < n; i++) {
    s += inner(i);
    s += steps[i % 4](i);
    s += elsewhere(i);
  }
  if (v == -12345)
    s += never(s);
  return s;
}

APART long unrolled(long n) {
#pragma unroll 4
  for (long i = 0; i < n; i++)
    v = i;
  return n;
}

APART long direct_tail(long x) {
  return seldom(x + 1);
}

APART long indirect_tail(long x) {
  return steps[x % 4](x);
}

APART long one_line(long x) {
  if (x % 8 == 0) v = v * x; else often(x);
  return v;
}
