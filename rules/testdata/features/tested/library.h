unsigned by_program(unsigned rounds), by_static(unsigned rounds), by_dynamic(unsigned rounds);
unsigned by_stripped(unsigned rounds), by_wrapped(unsigned rounds), by_none(unsigned rounds);
unsigned ByWayOfInlined(unsigned rounds);
extern const unsigned table[2];
