// Runs files of SQL on an in-memory database and prints the rows.
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>

static int print_row(void *unused, int count, char **values, char **names) {
  (void)unused, (void)names;
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char **argv) {
  sqlite3 *db;
  if (sqlite3_open(":memory:", &db) != SQLITE_OK) return 1;
  for (int i = 1; i < argc; i++) {
    char *text = NULL, *error = NULL;
    size_t capacity = 0;
    FILE *file = fopen(argv[i], "r");
    if (!file || (getdelim(&text, &capacity, '\0', file) < 0 && ferror(file))) {
      perror(argv[i]);
      return 1;
    }
    if (ftell(file) != 0 && sqlite3_exec(db, text, print_row, NULL, &error) != SQLITE_OK) {
      fprintf(stderr, "%s: %s\n", argv[i], error);
      return 1;
    }
    fclose(file);
    free(text);
  }
  return sqlite3_close(db);
}
