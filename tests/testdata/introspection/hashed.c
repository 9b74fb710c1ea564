// Hashes the code from first to last, and gets at those in the way that a macro selects.
#include "hot.h"
typedef const unsigned char* bytes;
HOT(hot)
KEEP int first(void) { return 1; }
KEEP int inner(int x) { return x & 2 ? x * x : x + 9; }
KEEP int calling(int x) { return x & 1 ? inner(x) * 5 + hot(0) : x ^ 0x55; }
KEEP int last(void) { return 2; }
KEEP unsigned between(bytes p, bytes end) {
  unsigned hash = 0;
  while (p < end) hash = hash * 31 + *p++;
  return hash;
}
KEEP unsigned counted(bytes p, size_t n) {
  unsigned hash = 0;
  for (size_t i = 0; i < n; i++) hash = hash * 31 + p[i];
  return hash;
}
struct range { const char* name; bytes start, end; };
KEEP unsigned of_range(const struct range* r) { return between(r->start, r->end); }
#if defined TABLE
struct range ranges[] = {{"one", (bytes)first, (bytes)inner}, {"two", (bytes)inner, (bytes)calling}, {"three", (bytes)calling, (bytes)last}, {0}};
#elif defined GLOBALS
bytes low, high;
KEEP void set_up(void) { low = (bytes)first, high = (bytes)last; }
#elif defined FIELDS
struct { int (*others[40])(int); bytes start, end; } settings = {{abs, abs, abs, abs, abs, abs, abs, abs}, (bytes)first};
KEEP void set_end(bytes end) { settings.end = end; }
#elif defined POINTER
unsigned (*digest)(bytes, size_t) = counted;
#elif defined HEAP
KEEP struct range* new_range(bytes start, bytes end) {
  struct range* r = malloc(sizeof *r);
  r->start = start, r->end = end;
  return r;
}
#elif defined OFFSET
KEEP static int unexported(int x) { return x & 2 ? inner(x) * 3 : inner(x + 1) ^ 5; }
#elif defined GETTERS
KEEP bytes low(void) { return (bytes)first; }
KEEP bytes high(void) { return (bytes)last; }
#endif
KEEP unsigned self_check(void) {
  unsigned hash = 0;
#if defined INLINE
  for (bytes p = (bytes)first; p < (bytes)last; p++) hash = hash * 31 + *p;
#elif defined HELPER
  hash = between((bytes)first, (bytes)last);
#elif defined LENGTH
  hash = counted((bytes)first, (bytes)last - (bytes)first);
#elif defined CONSTANT
  hash = counted((bytes)first, 96);
#elif defined OFFSET
  hash = between((bytes)unexported + 2, (bytes)unexported + 24) + unexported(hash);
#elif defined COPY
  static unsigned char copy[4096];
  memcpy(copy, (bytes)first, (bytes)last - (bytes)first);
  hash = counted(copy, sizeof copy);
#elif defined TABLE
  for (struct range* r = ranges; r->name; r++) hash += between(r->start, r->end);
#elif defined GLOBALS
  set_up();
  hash = between(low, high);
#elif defined FIELDS
  set_end((bytes)last);
  hash = between(settings.start, settings.end);
#elif defined GETTERS
  hash = between(low(), high());
#elif defined POINTER
  hash = digest((bytes)inner, 64);
#elif defined HEAP
  hash = of_range(new_range((bytes)first, (bytes)last));
#elif defined STRUCTURE
  struct range r = {"all", (bytes)first, (bytes)last};
  hash = of_range(&r);
#endif
  return hash;
}
int main(int argc, char** argv) {
  unsigned sum = hot(argc > 1);
  for (int i = 0; i < 99; i++) sum += calling(i);
  printf("%u %x\n", sum, self_check());
}
