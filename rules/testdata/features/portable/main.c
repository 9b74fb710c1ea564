// MinGW calls this from main.
void __main(void) {}

int main(void) { return 0; }
