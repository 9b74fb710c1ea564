static volatile unsigned state = 1;

__attribute__((noinline)) static void odd(void) { state = state * 3 + 1; }
__attribute__((noinline)) static void even(void) { state = state / 2 + 7; }

unsigned work(unsigned rounds) {
  for (unsigned i = 0; i < rounds; i++) {
    if (state % 2) odd(); else even();
  }
  return state;
}
