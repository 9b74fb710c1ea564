#include <stdio.h>

int dead(void) { return puts("text of dead code"); }
