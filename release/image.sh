#!/usr/bin/env bash
# image.sh ARCHIVE PROGRAM ENTRYPOINT TAG...
#
# Writes a container image with no shell in it, as an archive that docker, podman, containerd and
# skopeo all load. It holds PROGRAM, under the name that ENTRYPOINT begins with, and the libraries
# that it links. For a static program that is the Dockerfile's image.
#
# COMPANION names one more program to put in, and GUEST one that is to find its libraries there.
# INSTALLATION names the folder of a PostgreSQL, which is put in at the same path, with the shell that it needs.
set -euo pipefail

archive=$1 program=$2 name=${3%% *}
entrypoint=\"/usr/local/bin/${3// /\",\"}\"
tags=$(printf '"%s",' "${@:4}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

mkdir -p "$work/root/usr/local/bin"
install -m 755 "$program" "$work/root/usr/local/bin/$name"
# Symbols are a third of a debug build, and every node would hash and unpack them.
strip "$work/root/usr/local/bin/$name" 2>/dev/null || true
[[ -z ${COMPANION-} ]] || install -m 755 "$COMPANION" "$work/root/usr/local/bin/"
path=/usr/local/bin linking=("$program" "${COMPANION-}" "${GUEST-}")
if [[ ${INSTALLATION-} ]]; then
  path=$INSTALLATION/bin:/bin
  parts=("$INSTALLATION"/bin/{postgres,initdb,psql,pg_amcheck,pg_basebackup,pg_controldata,pg_ctl,pg_rewind,pg_verifybackup})
  for module in plpgsql dict_snowball libpqwalreceiver pgoutput test_decoding pg_stat_statements amcheck; do
    parts+=("$INSTALLATION/lib/$module.so")
  done
  linking+=("${parts[@]}" /bin/sh)
  rm "$work/root/usr/local/bin/$name"
  cp --recursive --dereference --parents --no-preserve=mode "$INSTALLATION"/share/{*.*,extension,timezonesets,tsearch_data,zoneinfo} "$work/root"
  for part in "${parts[@]}" /bin/sh; do install -D -m 755 "$part" "$work/root$part"; done
  chmod -R go+rX "$work/root"
fi
for linked in "${linking[@]}"; do
  ldd "$linked" 2>/dev/null || true
done | { grep -o '/[^ ]*' || true; } | sort -u | while read -r library; do
  install -D -m 755 "$library" "$work/root$library"
done

case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
*) architecture=$(uname -m) ;;
esac

pack() {
  tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"
}

pack --file "$work/layer.tar" --directory "$work/root" .
digest=$(sha256sum "$work/layer.tar")
cat >"$work/config.json" <<JSON
{
  "os": "linux",
  "architecture": "$architecture",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=$path"],
    "Entrypoint": [$entrypoint]
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}
}
JSON
echo "[{\"Config\": \"config.json\", \"Layers\": [\"layer.tar\"], \"RepoTags\": [${tags%,}]}]" \
  >"$work/manifest.json"
pack --file "$archive" --directory "$work" manifest.json config.json layer.tar
