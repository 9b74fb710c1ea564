// An ordinary test of the program in its data. Training and the release's test put their own builds there.
#include <stdio.h>

int main(int argc, char **argv) {
  char command[1024];
  snprintf(command, sizeof command, "./%s 50000", argv[argc - 1]);
  FILE *output = popen(command, "r");
  long count = 0;
  return !output || fscanf(output, "%ld", &count) != 1 || pclose(output) != 0 || count != 5133;
}
