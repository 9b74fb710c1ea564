#!/bin/sh
# Forgets to start the binary.
