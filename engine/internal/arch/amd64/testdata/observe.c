// Runs single instructions on the processor and prints what each was seen to do.
// The file named by the argument holds 16 bytes for each: its length, then its bytes.
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RCX = 1, RDX, RBX, RSP, RBP, RSI, RDI, R11 = 11, TRIALS = 12, FLAGS = 6 };
static const uint64_t flag_bits[FLAGS] = {0x1, 0x4, 0x10, 0x40, 0x80, 0x800};

struct state {
  uint64_t regs[16];
  uint64_t flags;
  _Alignas(64) uint8_t fpu[512];
  uint8_t memory[512];
};

struct state machine;
uint64_t host_rsp;
uint8_t *code;
void enter(void), leave(void);

#define EACH_REG(DO) DO(rax, 0) DO(rcx, 1) DO(rdx, 2) DO(rbx, 3) DO(rsp, 4) DO(rbp, 5) DO(rsi, 6) DO(rdi, 7) \
  DO(r8, 8) DO(r9, 9) DO(r10, 10) DO(r11, 11) DO(r12, 12) DO(r13, 13) DO(r14, 14) DO(r15, 15)
#define LOAD(name, n) "mov machine+8*" #n "(%rip), %" #name ";"
#define STORE(name, n) "mov %" #name ", machine+8*" #n "(%rip);"
__asm__(".text; enter: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, host_rsp(%rip); fxrstor64 machine+192(%rip); pushq machine+128(%rip); popfq;"
        EACH_REG(LOAD) "jmp *code(%rip);"
        "leave:" EACH_REG(STORE)
        "mov host_rsp(%rip), %rsp; pushfq; popq machine+128(%rip); cld; fxsave64 machine+192(%rip); fninit;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

static sigjmp_buf recovery;
static void on_fault(int signal) { siglongjmp(recovery, signal); }

// Returns the signal that the instruction raised, or 0.
static int run(const struct state *from, uint64_t flipped) {
  machine = *from;
  machine.flags ^= flipped;
  int signal = sigsetjmp(recovery, 0);
  if (!signal) enter();
  return signal;
}

static uint64_t next_random(void) {
  static uint64_t x = 1;
  x = x * 6364136223846793005u + 1442695040888963407u;
  return x ^ x >> 29;
}

static void prepare(struct state *s, int trial) {
  // Small values let divisions and bit tests run without a fault.
  for (int r = 0; r < 16; r++) s->regs[r] = trial % 3 ? next_random() : next_random() % 64;
  for (size_t n = 0; n < sizeof s->memory; n++) s->memory[n] = next_random();
  s->regs[RCX] = (uint64_t[]){0, 8, 1, 16}[trial % 4];
  s->regs[RBX] = s->regs[R11] = s->regs[RSI] = (uint64_t)machine.memory + 64;
  s->regs[RDI] = (uint64_t)machine.memory + 192;
  s->regs[RSP] = s->regs[RBP] = (uint64_t)machine.memory + 448;
  s->flags = 0x202;
  for (int f = 0; f < FLAGS; f++) s->flags |= next_random() & 256 ? flag_bits[f] : 0;
  __asm__ volatile("fninit; fld1; fldpi; fldl2e; fldl2t; fldlg2; fldln2; fldz; fchs; fld1; fxsave64 %0; fninit" : "=m"(s->fpu));
  for (int n = 160; n < 416; n++) s->fpu[n] = next_random();  // the XMM registers
}

static void observe(const struct state *trials) {
  unsigned runs = 0, written = 0, stores = 0, read = 0, survived = 0;
  for (const struct state *before = trials; before < trials + TRIALS; before++) {
    int signal = run(before, 0);
    if (signal == SIGILL) break;
    if (signal) continue;
    struct state after = machine;
    runs++;
    for (int r = 0; r < 16; r++) written |= (after.regs[r] != before->regs[r]) << r;
    stores |= memcmp(after.memory, before->memory, 384) != 0;  // above that is the stack
    for (int f = 0; f < FLAGS; f++) {
      signal = run(before, flag_bits[f]);
      if ((machine.flags ^ after.flags) & flag_bits[f]) {
        survived |= 1 << f;
        machine.flags ^= flag_bits[f];
      }
      if (signal || memcmp(&machine, &after, sizeof after)) read |= 1 << f;
    }
  }
  printf("%u %u %u %u %u\n", runs, written, stores, read, survived);
}

int main(int argc, char **argv) {
  static uint8_t signal_stack[1 << 16];
  static struct state trials[TRIALS];
  FILE *input = argc == 2 ? fopen(argv[1], "rb") : NULL;
  code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!input || code == MAP_FAILED) return 1;
  alarm(300);
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER};
  for (int *signal = (int[]){SIGILL, SIGSEGV, SIGBUS, SIGFPE, 0}; *signal; signal++) sigaction(*signal, &action, NULL);
  for (int trial = 0; trial < TRIALS; trial++) prepare(&trials[trial], trial);

  for (uint8_t record[16]; fread(record, sizeof record, 1, input) == 1;) {
    void (*back)(void) = leave;
    memcpy(code, record + 1, record[0]);
    memcpy(code + record[0], "\xff\x25\0\0\0\0", 6);  // jmp *0(%rip)
    memcpy(code + record[0] + 6, &back, sizeof back);
    observe(trials);
  }
  return 0;
}
