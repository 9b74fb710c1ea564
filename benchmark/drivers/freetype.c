// Usage: freetype SEED ROUNDS FONT... Hints, outlines and draws letters at many sizes.
#include <freetype/freetype.h>
#include <freetype/ftglyph.h>
#include <freetype/ftstroke.h>
#include <stdio.h>
#include <stdlib.h>

static const FT_Int32 modes[] = {FT_LOAD_DEFAULT, FT_LOAD_TARGET_LIGHT, FT_LOAD_FORCE_AUTOHINT, FT_LOAD_TARGET_LCD, FT_LOAD_TARGET_MONO};

// draw returns a checksum of a line of text.
static unsigned draw(FT_Face face, FT_Int32 mode, FT_Stroker stroker) {
  unsigned sum = 0;
  for (FT_UInt left = 80, previous = 0; left > 0; left--) {
    FT_UInt index = FT_Get_Char_Index(face, rand() % 8 ? '!' + rand() % 94 : 0xc0 + rand() % 0xc0);
    FT_Vector kerning;
    FT_Glyph glyph;
    if (FT_Get_Kerning(face, previous, index, FT_KERNING_DEFAULT, &kerning) || FT_Load_Glyph(face, index, mode) || FT_Get_Glyph(face->glyph, &glyph)) exit(1);
    if ((stroker && FT_Glyph_Stroke(&glyph, stroker, 1)) || FT_Glyph_To_Bitmap(&glyph, FT_LOAD_TARGET_MODE(mode), NULL, 1)) exit(1);
    FT_Bitmap *bitmap = &((FT_BitmapGlyph)glyph)->bitmap;
    for (int i = 0; i < (int)bitmap->rows * bitmap->pitch; i += 7) sum = sum * 31 + bitmap->buffer[i];
    sum += kerning.x;
    previous = index;
    FT_Done_Glyph(glyph);
  }
  return sum;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fputs("usage: freetype SEED ROUNDS FONT...\n", stderr);
    return 2;
  }
  srand(atoi(argv[1]));
  FT_Library library;
  FT_Stroker stroker;
  if (FT_Init_FreeType(&library) || FT_Stroker_New(library, &stroker)) return 1;
  FT_Stroker_Set(stroker, 48, FT_STROKER_LINECAP_ROUND, FT_STROKER_LINEJOIN_ROUND, 0);
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
    FT_Face face;
    if (FT_New_Face(library, argv[3 + rounds % (argc - 3)], 0, &face)) return 1;
    for (int line = 0; line < 20; line++) {
      if (FT_Set_Pixel_Sizes(face, 0, 9 + rand() % 24)) return 1;
      printf("%x ", draw(face, modes[line % (sizeof modes / sizeof *modes)], line == 0 ? stroker : NULL));
    }
    putchar('\n');
    FT_Done_Face(face);
  }
  return 0;
}
