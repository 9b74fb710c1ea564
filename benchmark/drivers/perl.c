// Usage: perl SCRIPT [ARG...]. Modules that are written in C can't be loaded.
#include <EXTERN.h>
#include <perl.h>

int main(int argc, char **argv, char **environment) {
  PERL_SYS_INIT3(&argc, &argv, &environment);
  PerlInterpreter *my_perl = perl_alloc();
  perl_construct(my_perl);
  PL_exit_flags |= PERL_EXIT_DESTRUCT_END;
  if (perl_parse(my_perl, NULL, argc, argv, NULL) == 0) perl_run(my_perl);
  int status = perl_destruct(my_perl);
  perl_free(my_perl);
  PERL_SYS_TERM();
  return status;
}
