extern "C" const char *stamp() { return "stamped"; }
