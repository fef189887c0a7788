#!/usr/bin/env bash
# Runs the full tier whose state is in this script's folder, to which it was copied.
#
#   enter [COMMAND...]     runs a command, or a shell, that can reach every cluster and pod
#   on MEMBER COMMAND...   runs a command on a member's node
#   halt MEMBER            kills a whole cluster; its disks stay
#   boot MEMBER            starts it again
#   cut FROM TO, heal      drops the packets from one member to another; stops dropping any
#   isolate MEMBER         drops all packets between it and the others
#   detour ADDRESS         hands the packets between members to a UDP socket, which sends them back
#   destroy                ends it all, and removes this folder
#
# Each member is one node in namespaces of its own, on a bridge in the namespace "hub". Member N has
# the address 10.200.0.N and pods in 10.244.N.0/24, which are routed everywhere. There is no route
# to or from the machine's own network.
set -euo pipefail
shopt -s nullglob

dir=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null # It sets lab, members and PATH.
source "$dir/settings"
: "${lab:?}" "${members:?}"
hub=$lab-hub

inside() {
  nsenter --net="/run/netns/$1" "${@:2}"
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
  local end=$((SECONDS + $1))
  until "${@:2}" 2>/dev/null; do
    ((SECONDS < end)) || { echo "timed out: ${*:2}" >&2 && return 1; }
    sleep 0.05
  done
}

create_hub() {
  ip netns add "$hub"
  ip -netns "$hub" -batch - <<IP
link set lo up
link add bridge0 up type bridge
address add 10.200.0.254/24 dev bridge0
IP
  inside "$hub" sysctl --quiet --ignore net.bridge.bridge-nf-call-iptables=0 net.ipv4.ip_forward=0
}

create_members() {
  local index other member n
  for index in "${!members[@]}"; do
    member=${members[index]} n=$((index + 1))
    ip netns add "$lab-$member"
    ip -netns "$hub" -batch - <<IP
link add $member master bridge0 up type veth peer name eth0 netns $lab-$member
route add 10.244.$n.0/24 via 10.200.0.$n
IP
    # A packet for a Service needs some route before kube-proxy's rules can redirect it.
    ip -netns "$lab-$member" -batch - <<IP
link set lo up
link set eth0 up
address add 10.200.0.$n/24 dev eth0
route add 10.96.$n.0/24 dev eth0
IP
    for other in $(seq "${#members[@]}"); do
      ((other == n)) || ip -netns "$lab-$member" route add "10.244.$other.0/24" via "10.200.0.$other"
    done
    inside "$lab-$member" sysctl --quiet net.ipv4.ip_forward=1
  done
}

# Moves this process into a cgroup of the member's own, which the node will take for the root.
join_cgroups() {
  local parents=() controllers path parent group file
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # Version 2 gives no controller to the children of a group with processes in it, as ours is.
    parents=(/sys/fs/cgroup)
    for controllers in cpu cpuset io memory pids; do
      echo "+$controllers" >/sys/fs/cgroup/cgroup.subtree_control
    done
  else
    while IFS=: read -r _ controllers path; do
      [[ -z $controllers ]] || parents+=("/sys/fs/cgroup/${controllers#name=}${path%/}")
    done </proc/self/cgroup
  fi
  for parent in "${parents[@]}"; do
    group=$parent/$lab-$1
    echo "$group" >>"$dir/cgroups"
    remove_cgroup "$group"
    mkdir "$group"
    # In version 1 a new cpuset is empty, and takes no process.
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -e $parent/$file ]] || cat "$parent/$file" >"$group/$file"
    done
    echo $$ >"$group/cgroup.procs"
  done
}

remove_cgroup() {
  [[ ! -d $1 ]] || within 30 find "$1" -depth -type d -delete
}

boot() {
  ! runs "$1" || return 0
  rm -f "$dir/$1/pid"
  ip -netns "$hub" link set "$1" up
  # unshare waits for the node, so it stays outside the node's cgroup: the child joins that.
  env --ignore-environment PATH="$PATH" HOME="$dir/$1" setsid \
    nsenter --net="/run/netns/$lab-$1" unshare --mount --pid --uts --ipc --fork \
    bash "$dir/lab.sh" become-node "$1" </dev/null >>"$dir/$1/log/node.log" 2>&1 &
  within 30 test -s "$dir/$1/pid" || { cat "$dir/$1/log/node.log" >&2 && return 1; }
}

runs() {
  [[ -e /run/netns/$lab-$1 && $(ip netns pids "$lab-$1") ]]
}

# The node's first process is among those in its network, and takes every pod with it.
kill_node() {
  runs "$1" || return 0
  ip netns pids "$lab-$1" | xargs --no-run-if-empty kill -KILL
  return 1
}

halt() {
  # A dead site is silent. The kernel, which outlives the node, would answer with resets.
  ip -netns "$hub" link set "$1" down
  within 30 kill_node "$1"
}

cut() {
  rules "$1" "$2" | inside "$hub" nft --file -
}

isolate() {
  local other
  for other in "${members[@]}"; do
    [[ $other == "$1" ]] || { rules "$1" "$other" && rules "$other" "$1"; }
  done | inside "$hub" nft --file -
}

# rules FROM TO. The second table is for the packets that take the detour.
rules() {
  cat <<NFT
table bridge partition {
  chain forward {
    type filter hook forward priority 0
    iifname "$1" oifname "$2" ether type ip drop
  }
}
table ip partition {
  chain forward {
    type filter hook forward priority 0
    ip saddr { $(addresses "$1") } ip daddr { $(addresses "$2") } drop
  }
}
NFT
}

addresses() {
  local index
  for index in "${!members[@]}"; do
    [[ ${members[index]} != "$1" ]] || echo "10.200.0.$((index + 1)), 10.244.$((index + 1)).0/24"
  done
}

# reroute [GATEWAY]: has members reach each other through that address, or else directly.
reroute() {
  local n other
  for n in $(seq "${#members[@]}"); do
    for other in $(seq "${#members[@]}"); do
      ((other == n)) || ip -netns "$lab-${members[n - 1]}" -batch - <<IP
route replace 10.200.0.$other/32 ${1:+via $1} dev eth0
route replace 10.244.$other.0/24 via ${1:-10.200.0.$other} dev eth0 onlink
IP
    done
  done
}

# Not every kernel has netem, so a test delays the packets itself. The detour ends with this process.
detour() {
  inside "$hub" sysctl --quiet net.ipv4.ip_forward=1 net.ipv4.conf.{all,default,bridge0}.{rp_filter,send_redirects}=0
  {
    within 10 ip -netns "$hub" route replace default dev detour table 100
    ip -netns "$hub" rule add iif bridge0 table 100 priority 100 2>/dev/null || true
    reroute 10.200.0.254
  } &
  exec nsenter --net="/run/netns/$hub" socat -b 65536 TUN:10.201.0.1/30,tun-name=detour,iff-no-pi,iff-up "UDP:$1"
}

# detach NAME COMMAND...: runs the command until the lab is destroyed.
detach() {
  setsid "${@:2}" <&0 >>"$dir/$1.log" 2>&1 &
  echo $! >>"$dir/detached"
}

destroy() {
  local member namespace group
  for member in "${members[@]}"; do within 30 kill_node "$member"; done
  if [[ -e $dir/detached ]]; then
    # A process that is no longer in the hub has ended, and its id may be another's.
    { ip netns pids "$hub" | grep -xFf "$dir/detached" || true; } | xargs --no-run-if-empty kill -KILL
  fi
  if [[ -e $dir/cgroups ]]; then
    while read -r group; do remove_cgroup "$group"; done <"$dir/cgroups"
  fi
  for namespace in "/run/netns/$lab"-*; do ip netns delete "${namespace##*/}"; done
  rm -rf --one-file-system "$dir"
}

case ${1:-} in
create-hub) create_hub ;;
create-members) create_members ;;
become-node)
  join_cgroups "$2"
  exec unshare --cgroup bash "$dir/node.sh" "$2"
  ;;
boot | halt | runs | cut | isolate | detour | reroute | detach | destroy) "$@" ;;
heal) inside "$hub" nft flush ruleset ;;
abandon) [[ -e $dir/keep ]] || destroy ;;
on) exec nsenter --target "$(<"$dir/$2/pid")" --mount --net "${@:3}" ;;
enter)
  configs=("$dir"/*/kubeconfig)
  KUBECONFIG=$(IFS=: && echo "${configs[*]}") PATH=$dir/bin:$PATH NO_PROXY='*' no_proxy='*' \
    KUBECACHEDIR=$dir/cache inside "$hub" "${@:2}"
  ;;
*)
  sed -n '2,11s/^# \?//p' "$0" >&2
  exit 2
  ;;
esac
