#!/usr/bin/env bash
# index.sh FOLDER VERSION IMAGE HOMEPAGE
#
# Adds what all processors share to the files that pack.sh has written: the chart, which will name
# the repository IMAGE; a krew manifest, which names the downloads under HOMEPAGE; and the checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$1 version=$2 image=$3 homepage=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cp --recursive chart "$work"
sed --in-place "s|repository: localhost/stretchplane|repository: $image|" "$work/chart/values.yaml"
helm package "$work/chart" --destination "$folder" >/dev/null

cd "$folder"
cat >stretchplane.yaml <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: stretchplane
spec:
  version: v$version
  homepage: $homepage
  shortDescription: Watch and operate StretchClusters
  platforms:
YAML
for archive in *.tar.gz; do
  architecture=${archive##*-} digest=$(sha256sum "$archive")
  cat >>stretchplane.yaml <<YAML
    - selector: {matchLabels: {os: linux, arch: ${architecture%.tar.gz}}}
      uri: $homepage/releases/download/v$version/$archive
      sha256: ${digest%% *}
      bin: stretchplane
YAML
done
sha256sum stretchplane* >SHA256SUMS
