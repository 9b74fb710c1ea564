// Checks that every way of finding this file's headers leads to the same ones, and that they cover the moved code.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "hot.h"

extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));
extern const char __executable_start[];

#ifdef BSS
char zeros[BSS];
#endif

HOT(hot)

static int isOurs(struct dl_phdr_info* info, size_t size, void* table) {
  return info->dlpi_phdr == table && info->dlpi_phnum == __ehdr_start.e_phnum;
}

// compareWithFile finds the file by the mapping that starts at the ELF header.
static void compareWithFile(const Elf64_Ehdr* header, const Elf64_Phdr* table) {
  char line[4096], path[4096] = "";
  unsigned long start, offset = 1;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps) && (sscanf(line, "%lx-%*x %*s %lx %*s %*s %[^\n]", &start, &offset, path) < 3 || start != (size_t)header)) {}
  CHECK(start == (size_t)header && offset == 0);
  int file = open(path, O_RDONLY);
  ssize_t size = header->e_phnum * sizeof *table;
  CHECK(pread(file, line, sizeof *header, 0) == sizeof *header && !memcmp(line, header, sizeof *header));
  CHECK(pread(file, line, size, header->e_phoff) == size && !memcmp(line, table, size));
}

KEEP void inspect(void) {
  const Elf64_Ehdr* header = HIDE(&__ehdr_start);
  const Elf64_Phdr* table = (const void*)((const char*)header + header->e_phoff);
  size_t bias = header->e_type == ET_DYN ? (size_t)header : 0, caller = (size_t)__builtin_return_address(0);
  int covered = 0, loads = 0;
  CHECK((size_t)table % 8 == 0);
  for (const Elf64_Phdr* p = table; p < table + header->e_phnum; p++) {
    if (p->p_type == PT_PHDR) CHECK(bias + p->p_vaddr == (size_t)table && p->p_memsz == header->e_phnum * sizeof *p);
    if (p->p_type == PT_LOAD && loads++ == 0) CHECK(bias + p->p_vaddr - p->p_offset == (size_t)header);
    // LLVM's profile runtime finds the build ID by its offset.
    if (p->p_type == PT_NOTE) CHECK(bias + p->p_vaddr == (size_t)header + p->p_offset);
    covered |= p->p_type == PT_LOAD && caller - bias - p->p_vaddr < p->p_memsz;
  }
  CHECK(covered);
  CHECK(dl_iterate_phdr(isOurs, (void*)table));
  Dl_info info;
  if (getauxval(AT_BASE)) CHECK(dladdr((void*)caller, &info) && info.dli_fbase == header);
#ifndef LIBRARY
  CHECK(HIDE(&__executable_start[0]) == (const char*)header);
  CHECK(getauxval(AT_PHDR) == (size_t)table && getauxval(AT_PHNUM) == header->e_phnum);
#endif
  compareWithFile(header, table);
}

#ifdef LIBRARY
#define main libraryMain
#endif
int main(int argc, char** argv) {
  inspect();
  printf("%u\n", hot(argc > 1));
  return 0;
}
