// A small program with one of everything that a rewrite must carry over.
#include <sys/sdt.h>

#include <cstdio>
#include <cstdlib>

#define APART extern "C" __attribute__((noinline))

struct Guard {
  int id;
  ~Guard() { std::printf("leave %d\n", id); }
};
struct Own {};

APART void thrower(int kind) {
  if (kind == 1) throw kind;
  if (kind == 2) throw Own();
  if (kind == 3) throw 2.5;
}

APART int catcher(int kind) {
  Guard guard{kind};
  try {
    thrower(kind);
  } catch (int) {
    return 1;
  } catch (Own &) {
    return 2;
  }
  return 0;
}

APART int chooser(unsigned n) {
  switch (n) {
  case 0: return std::puts("none");
  case 1: return std::printf("%u\n", n) + 1;
  case 2: return catcher(1) * 3;
  case 3: return catcher(2) - 7;
  case 4: return std::putchar('4') ^ 5;
  case 5: return std::atoi("55") + catcher(0);
  }
  return -1;
}

#include "pointers.h"

// The label at its end pins the address of `pinned`, so it gets a forwarding jump.
asm(R"(
  .text
  .p2align 4
  .globl pinned, tail, unmoved, leaf
  .type pinned, @function
pinned:
  .cfi_startproc
  mov %edi, %eax
  add $1000, %eax
  ret
  .cfi_endproc
  .size pinned, . - pinned
pinned_end:
  .p2align 4
  .type looping, @function
looping:
  .cfi_startproc
  xor %eax, %eax
1:
  add $1000, %eax
  dec %edi
  jnz 1b
  ret
  .cfi_endproc
  .size looping, . - looping
looping_end:
  .p2align 4
  .type tail, @function
tail:
  .cfi_startproc
  jrcxz 1f
1:
  {disp32} jmp unmoved
  .cfi_endproc
  .size tail, . - tail
  .type unmoved, @function
unmoved:
  .cfi_startproc
  jrcxz 1f
1:
  lea compared(%rip), %rax
  ret
  .cfi_endproc
  .size unmoved, . - unmoved
  .type leaf, @function
leaf:
  .cfi_startproc
  mov %rsi, %rax
  cmp $2, %edi
  je 1f
  lea 9(%rdi), %eax
  ret
1:
  mov %rdi, -8(%rsp)
  mov -8(%rsp), %rax
  ret
  .cfi_endproc
  .size leaf, . - leaf
  .type saving, @function
saving:
  .cfi_startproc
  test %edi, %edi
  jz 1f
  xor %eax, %eax
  ret
1:
  mov (%rsp), %rax
  ret
  .cfi_endproc
  .size saving, . - saving
  .type marking, @function
marking:
  .cfi_startproc
  .rept 4
  call saving
  lea 0x55(%rax), %rsi
  jmp 1f
1:
  .endr
  ret
  .cfi_endproc
  .size marking, . - marking
)");
extern "C" APART void probed() { DTRACE_PROBE(sample, probed); }
extern "C" int pinned(int);
extern "C" void *tail();
extern "C" int leaf(int);

APART int inlining(int n) {
  int sum = leaf(n);
  for (int i = 0; i < n + 2; i++) sum += leaf(i);
  return n > 3 ? sum : sum + leaf(sum);
}

int main(int count, char **) {
  int sum = stepper("\1\2\1") + inlining(count) + pinned(count) + (stored == compared) + (tail() == (void *)stored);
  for (int n = 0; n < count + 6; n++) sum += chooser(n);
  std::printf("sum %d\n", sum);
}
