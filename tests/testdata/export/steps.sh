# shellcheck shell=sh
# Steps that the scripts here share.
set -e
cp "$TESTDATA"/export/*.cc .

# build COMPILER FLAG...: makes app and its profile.
build() {
  rm -rf ./*.dwo app*
  "$@" -O2 -c main.cc work.cc
  "$@" -O2 -Wl,--emit-relocs main.o work.o -o app
  postlink train app -o profile -- {} >/dev/null
}

# as_text FILE: exports the profile for LLVM, which must give no warning.
as_text() {
  postlink profile app profile --format=llvm -o app.afdo 2>warnings
  if grep . warnings; then exit 1; fi
  llvm-profdata-19 merge --sample --text app.afdo -o text 2>/dev/null
  # The totals are in bytes, and a few of those have a line only with -g.
  sed -E 's/^([^ :]+| +[0-9.]+: [^0-9 :][^ :]*):[0-9]+/\1/' text >"$1"
}

# check WHAT: compares the export with the file want.
check() {
  echo "checking $1"
  as_text got
  diff want got
}
