#!/bin/bash
# Starts a Redpanda broker. One with no data starts only with a permit: left to itself, it would
# found an empty cluster or join under a new id, and nobody would learn that data was lost.
set -euo pipefail

# Behind this link is one version of all the files, even if the ConfigMap changes meanwhile.
files=$(dirname "$(readlink -f "/etc/stretchplane/config/$POD_NAME.yaml")")
read -r data permit <"$files/$POD_NAME.start"

# Redpanda writes other files before it has joined; the controller's log comes with an identity.
if [[ ! -d $data/redpanda/controller && -z $permit ]]; then
  echo "$data has no data and no permit to start without; the operator decides what becomes of $POD_NAME" >&2
  exit 1
fi
mkdir -p "$data"

# rpk rewrites its configuration, so it gets a copy.
config=$(<"$files/$POD_NAME.yaml")
if [[ $POD_IP == *:* ]]; then
  config=${config//0.0.0.0/::}
  echo "Redpanda cannot use an IPv6 name server. Without an IPv4 one, it will find no peer." >&2
fi
echo "$config" >/etc/redpanda/redpanda.yaml
cat "$files/bootstrap.yaml" >/etc/redpanda/.bootstrap.yaml

credentials=/etc/stretchplane/credentials
# The mechanism is left at its default, SCRAM-SHA-256. 23.2 would take it for a part of the password.
RP_BOOTSTRAP_USER="$(<"$credentials/username"):$(<"$credentials/password")"
export RP_BOOTSTRAP_USER

# rpk's checks are of a host's tuning, which a pod can neither see nor change.
exec rpk redpanda start --config /etc/redpanda/redpanda.yaml --check=false
