// Usage: zstd SEED ROUNDS. Makes up text, and packs and unpacks it at several levels.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum { size = 1 << 19, words = 4096, longest = 12 };

static char vocabulary[words][longest], text[size + longest], packed[ZSTD_COMPRESSBOUND(size)], unpacked[size];

// skewed returns a number below limit, and a small one more often.
static int skewed(int limit) { return rand() % (1 + rand() % limit); }

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("usage: zstd SEED ROUNDS\n", stderr);
    return 2;
  }
  srand(atoi(argv[1]));
  for (int word = 0; word < words; word++)
    for (int i = 1 + rand() % (longest - 3); i >= 0; i--) vocabulary[word][i] = 'a' + skewed(26);
  static const int levels[] = {1, 2, 3, 5, 7, 9, 16};
  ZSTD_CCtx *context = ZSTD_createCCtx();
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
    for (char *at = text; at < text + size; *at++ = rand() % 12 ? ' ' : '\n') at = stpcpy(at, vocabulary[skewed(words)]);
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
      // The high levels get less, so that they don't take all the time.
      size_t length = size / (1 + levels[i] / 4);
      size_t used = ZSTD_compressCCtx(context, packed, sizeof packed, text, length, levels[i]);
      if (ZSTD_isError(used) || ZSTD_decompress(unpacked, size, packed, used) != length || memcmp(text, unpacked, length)) return 1;
      printf("%zu ", used);
    }
    putchar('\n');
  }
  return 0;
}
