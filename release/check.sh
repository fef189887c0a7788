#!/usr/bin/env bash
# check.sh FOLDER VERSION
#
# Checks what a user would get, rather than the checkout. It runs the main job of each engine with
# the files of `make dist`, and with the binaries that Cargo installs from the packaged crate and
# from a git URL. Those two are of the last commit. It needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$(realpath "$1") version=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

main_jobs() {
  echo "The main jobs, with the binary from $1"
  for job in story:: postgres::loses_its_primarys; do
    STRETCHPLANE_TEST_NO_SKIP=1 STRETCHPLANE_TEST_CHART=$folder/stretchplane-$version.tgz \
      STRETCHPLANE_TEST_BINARY=$work/$1/bin/stretchplane \
      cargo test --locked --test e2e -- "$job"
  done
}

(cd "$folder" && sha256sum --check --quiet SHA256SUMS)
mkdir -p "$work/dist/bin"
tar --extract --file "$folder"/*.tar.gz --directory "$work/dist/bin"
STRETCHPLANE_TEST_IMAGE=$(echo "$folder"/*.image.tar) main_jobs dist

cargo package --locked --no-verify --target-dir "$work"
tar --extract --file "$work"/package/stretchplane-*.crate --directory "$work" \
  --one-top-level=source --strip-components=1
# The two builds share their dependencies.
install=(cargo install --locked --target-dir "$PWD/target/release-check")
"${install[@]}" --root "$work/crate" --path "$work/source"
main_jobs crate
"${install[@]}" --root "$work/git" --git "file://$PWD" --rev "$(git rev-parse HEAD)" stretchplane
main_jobs git
