#!/usr/bin/env bash
# publish.sh FOLDER VERSION IMAGE
#
# Pushes the image and the chart, signs them and the checksums as the workflow, and makes a GitHub
# release of the folder. It runs in GitHub Actions, whose variables it reads.
set -euo pipefail

folder=$1 version=$2 image=$3
if [[ $GITHUB_REF_NAME != "v$version" ]]; then
  echo "The tag is $GITHUB_REF_NAME, and Cargo.toml has the version $version." >&2
  exit 1
fi
cd "$folder"
# Helm and cosign read the same file.
crane auth login "${image%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"

manifests=()
for archive in *.image.tar; do
  architecture=${archive##*-}
  manifests+=(--manifest "$(crane push "$archive" "$image:$version-${architecture%.image.tar}")")
done
crane index append --docker-empty-base "${manifests[@]}" --tag "$image:$version"
helm push "stretchplane-$version.tgz" "oci://$image/chart"

for name in "$image" "$image/chart/stretchplane"; do
  cosign sign --yes --recursive "$name@$(crane digest "$name:$version")"
done
cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
gh release create "v$version" --verify-tag --notes "See CHANGELOG.md before you upgrade." ./*
