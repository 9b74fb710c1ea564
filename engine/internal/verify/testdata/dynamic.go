package main

// This makes Go's own linker link dynamically.
import _ "os/user"
