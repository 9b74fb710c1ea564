const unsigned table[2] = {1, 2};
