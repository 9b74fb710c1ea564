// Preloaded into the host's shells and tools, this starts AArch64 programs under QEMU, so that the tests need no binfmt_misc.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

static const char qemu[] = "/usr/bin/qemu-aarch64";

static int is_aarch64(const char *path) {
  Elf64_Ehdr header;
  int file = access(path, X_OK) ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return 0;
  ssize_t size = read(file, &header, sizeof header);
  close(file);
  return size == sizeof header && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AARCH64;
}

static int length(char *const list[]) {
  int n = 0;
  while (list[n]) n++;
  return n;
}

// Room for the arguments or the environment that emulate makes.
#define ROOM (length(argv) + 2 * length(envp) + 5)

// Variables for the dynamic loader become options, so that they reach the program and not QEMU itself.
static void emulate(const char *path, char *const argv[], char *const envp[], const char **args, const char **env) {
  *args++ = qemu;
  for (; *envp; envp++) {
    if (strncmp(*envp, "LD_", 3)) {
      *env++ = *envp;
    } else if (!strstr(*envp, "/emulate.so")) {
      *args++ = "-E";
      *args++ = *envp;
    }
  }
  *args++ = "-0";
  *args++ = *argv++;
  *args++ = path;
  while (*argv) *args++ = *argv++;
  *args = *env = NULL;
}

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int execve(const char *path, char *const argv[], char *const envp[]) {
  if (!is_aarch64(path)) return NEXT(execve)(path, argv, envp);
  const char *args[ROOM], *env[ROOM];
  emulate(path, argv, envp, args, env);
  return NEXT(execve)(qemu, (char **)args, (char **)env);
}

int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

int execvp(const char *file, char *const argv[]) {
  return strchr(file, '/') && is_aarch64(file) ? execv(file, argv) : NEXT(execvp)(file, argv);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
                char *const argv[], char *const envp[]) {
  if (!is_aarch64(path)) return NEXT(posix_spawn)(pid, path, actions, attributes, argv, envp);
  const char *args[ROOM], *env[ROOM];
  emulate(path, argv, envp, args, env);
  return NEXT(posix_spawn)(pid, qemu, actions, attributes, (char **)args, (char **)env);
}
