#!/bin/sh
exec clang-19 -O2 "$@"
