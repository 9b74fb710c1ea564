// A QEMU plugin that counts how a program's own code runs. At exit it logs a line for each block that ran:
// its offset from the program's first code, its instructions, its runs, and how many of those ended in a taken branch.
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// Debian ships no qemu-plugin.h. This is what is used of version 1 of that interface.
struct qemu_plugin_tb;
int qemu_plugin_version = 1;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *data);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
uint64_t qemu_plugin_start_code(void), qemu_plugin_end_code(void);
void qemu_plugin_outs(const char *);

struct block {
  uint64_t start, instructions;
  _Atomic uint64_t runs, taken;
  struct block *next;
};

static struct block *_Atomic blocks;
static uint64_t code_start, code_end;

static void ran(unsigned cpu, void *data) {
  static _Thread_local struct block *previous;
  struct block *block = data;
  if (previous && previous->start + 4 * previous->instructions != block->start) previous->taken++;
  block->runs++;
  previous = block;
}

static void translated(uint64_t id, struct qemu_plugin_tb *tb) {
  struct block *block = calloc(1, sizeof *block);
  block->start = qemu_plugin_tb_vaddr(tb);
  block->instructions = qemu_plugin_tb_n_insns(tb);
  block->next = atomic_exchange(&blocks, block);
  code_start = qemu_plugin_start_code();
  code_end = qemu_plugin_end_code();
  qemu_plugin_register_vcpu_tb_exec_cb(tb, ran, 0, block);
}

static void exited(uint64_t id, void *data) {
  for (struct block *b = blocks; b; b = b->next) {
    if (!b->runs || b->start < code_start || b->start >= code_end) continue;
    char line[100];
    snprintf(line, sizeof line, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", b->start - code_start, b->instructions, b->runs, b->taken);
    qemu_plugin_outs(line);
  }
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
  qemu_plugin_register_atexit_cb(id, exited, NULL);
  return 0;
}
