// The samples' pointers to code: labels in a table, and a function in a variable.
APART int stepper(const char *program) {
  static void *const steps[] = {&&stop, &&add, &&twice};
  int value = 1;
  goto *steps[*program++];
add:
  value += 3;
  goto *steps[*program++];
twice:
  value *= 2;
  goto *steps[*program++];
stop:
  return value;
}

APART int compared(int n) { return n * n + std::puts("compared"); }
int (*volatile stored)(int) = compared;
