// The test writes other instructions over the run of clc. A forwarding jump may take the place of the stc.
__attribute__((noipa)) int leaf(int n) {
  __asm__ volatile(".rept 5; stc; .endr; .rept 12; clc; .endr" ::: "cc");
  return n + 1;
}

int main(int argc, char **argv) { return leaf(argc) == 7; }
