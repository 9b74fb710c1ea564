// Code for which a compiler uses more registers, three operands, and conditional comparisons and moves.
#define EACH(do) do(0) do(1) do(2) do(3) do(4) do(5) do(6) do(7) do(8) do(9) do(10) do(11) do(12) do(13) do(14) do(15) do(16) do(17)
#define DECLARE(i) long v##i = p[i];
#define STEP(i) v##i = v##i > n && p[i] != 7 ? v##i * p[i + n] - 1000 : -v##i ^ total >> i; if (v##i & 4) p[i] = ~v##i;
#define ADD(i) + v##i
#define DEFINE(name, type) \
  long name(type* p, long n) { EACH(DECLARE) while (n-- > 0 && v1 != v2) { EACH(STEP) } return callee(v1) EACH(ADD); }

extern long total, callee(long);
DEFINE(bytes, char)
DEFINE(words, short)
DEFINE(doubleWords, unsigned)
DEFINE(quadWords, long)
