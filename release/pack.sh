#!/usr/bin/env bash
# pack.sh FOLDER VERSION BINARY
#
# Writes the files of a release that depend on the processor: the binary's archive, the image and the SBOM.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$1 version=$2 binary=$3
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
stem=$folder/stretchplane-$version-linux-$architecture
mkdir -p "$folder"

tar --create --mtime=@0 --owner=0 --group=0 --numeric-owner LICENSE --directory "$(dirname "$binary")" stretchplane |
  gzip --no-name >"$stem.tar.gz"
release/image.sh "$stem.image.tar" "$binary" stretchplane "localhost/stretchplane:$version"

# The crates that are linked. A scanner of Cargo.lock would list those of the tests too.
cargo tree --locked --edges normal,no-proc-macro --prefix none --format '{p}|{l}' |
  sed 's/ (\*)$//' | sort --unique |
  jq --raw-input --null-input --arg version "$version" '{
    bomFormat: "CycloneDX", specVersion: "1.5", version: 1,
    metadata: {component: {type: "application", name: "stretchplane", version: $version}},
    components: [
      inputs | capture("^(?<name>\\S+) v(?<version>[^ |]+).*\\|(?<licence>.*)") | select(.name != "stretchplane") | {
        type: "library", name, version, purl: "pkg:cargo/\(.name)@\(.version | @uri)",
        licenses: [.licence | select(. != "") | {expression: gsub(" */ *"; " OR ")}]
      }
    ]
  }' >"$stem.cdx.json"
