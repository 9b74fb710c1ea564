#!/bin/sh
# Passes only if the program that runs, and each library that it says it has loaded, are optimized.
set -eux
# shellcheck disable=SC2046 # one word for each library
for file in "$1" $("$@" | sed -n 's/^\(library\|plugin\)=//p'); do
  grep -q note.postlink "$file"
done
