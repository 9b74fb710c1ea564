#include "hot.h"

HOT(hot)

int main(int argc, char** argv) { printf("%u\n", HIDE(&hot)(argc > 1)); }
