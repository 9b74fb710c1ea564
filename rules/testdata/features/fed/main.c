volatile int v;

__attribute__((noinline)) void idle(void) { v = 0; }

static void twice(void) { v = v * 2; }

__attribute__((noinline)) void busy(void) { twice(); }

int main(int argc, char **argv) {
  if (argc > 1) idle();
  for (int i = 0; i < 100; i++) busy();
}
