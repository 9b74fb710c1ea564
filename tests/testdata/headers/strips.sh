#!/bin/sh
# Fails unless each rewrite of app prints what app does, after each tool that copies an ELF file, and unless those say nothing.
set -eu
./app unseen >want
# The newer strip knows only the host's architecture.
test "$ARCH" = x86_64 && newer=$CONDA_GCC/bin/strip || newer="strip"
for file in app.fast app.counting; do
  for tool in "strip $file -o copy" "$newer $file -o copy" "llvm-strip-19 $file -o copy" "eu-strip $file -o copy" "objcopy $file copy"; do
    echo "$tool"
    rm -f copy
    $tool 2>noise
    cmp noise /dev/null
    ./copy unseen | cmp - want
  done
done
