// Usage: lua-threads THREADS SCRIPT SEED ROUNDS
// Runs a script in several threads at once, each with a state and a seed of its own, and prints their output in order.
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static char **arguments;

static const char collect[] =
    "local script, seed, rounds = ...; local lines = {}\n"
    "function print(...) lines[#lines + 1] = table.concat({...}, ' ') .. '\\n' end\n"
    "assert(loadfile(script))(tostring(seed), rounds)\n"
    "return table.concat(lines)";

static void *run(void *number) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  luaL_loadstring(state, collect);
  lua_pushstring(state, arguments[2]);
  lua_pushinteger(state, atol(arguments[3]) + (long)number);
  lua_pushstring(state, arguments[4]);
  if (lua_pcall(state, 3, 1, 0) != LUA_OK) {
    fprintf(stderr, "lua-threads: %s\n", lua_tostring(state, -1));
    exit(1);
  }
  return state;
}

int main(int argc, char **argv) {
  enum { MOST = 256 };
  long count = argc == 5 ? atol(argv[1]) : 0;
  if (count < 1 || count > MOST) {
    fputs("usage: lua-threads THREADS SCRIPT SEED ROUNDS\n", stderr);
    return 2;
  }
  arguments = argv;
  pthread_t threads[MOST];
  for (long i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, run, (void *)i)) return 1;
  for (long i = 0; i < count; i++) {
    void *state;
    pthread_join(threads[i], &state);
    fputs(lua_tostring(state, -1), stdout);
    lua_close(state);
  }
}
