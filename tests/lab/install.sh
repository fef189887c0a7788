#!/usr/bin/env bash
# Installs the programs of the named sets that are not on PATH already.
#
#   clusters     Kubernetes, etcd, Helm and SeaweedFS: the light tier
#   monitoring   Prometheus, promtool and Lua, for the rules and the Argo CD health check
#   pods         what the full tier adds; does nothing on a machine that cannot run it
#   stores       age, and Azurite, which is Azure's emulator of its store
#   older        the oldest Kubernetes, Helm and etcd that we support, each in a folder of its own
#   newer        Debian's newest etcd, as the one in its stable suite must not be defragmented
#   patroni      Patroni and PostgreSQL, as a real client of etcd's JSON gateway
#   postgres     PostgreSQL 18, and the oldest that we support
#   vm           QEMU, and Debian's kernel for it
#   release      the last release and its chart, built from git history
#   lint, audit  shellcheck, actionlint and a linter of Lua; cargo-deny
#   dist         what packs a release; "publish" adds what signs and pushes it
#
# KUBERNETES=1.31 adds that version, and DEBIAN=sid that suite's etcd and Prometheus, in folders
# that the Makefile puts first on PATH.
#
# Everything goes under target/tools, but for the system packages of "pods".
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
tools=$repository/target/tools
PATH=$tools/bin:$PATH:/usr/sbin:/sbin
kubernetes=1.34.3
release=6bb4686

conda_packages=() conda_programs=() system_packages=() npm_packages=()

have() {
  for program; do command -v "$program" >/dev/null || return 1; done
}

die() {
  echo "$*"
  exit 1
}

# from_conda PACKAGE=VERSION PROGRAM...
from_conda() {
  have "${@:2}" || need_conda "$@"
}

need_conda() {
  [[ " ${conda_packages[*]-} " == *" $1 "* ]] || conda_packages+=("$1")
  conda_programs+=("${@:2}")
}

# Many machines have some kubectl, but it supports only servers within one minor version of its own.
kubectl_fits() {
  local ours=${kubernetes#*.} theirs
  theirs=$(KUBECONFIG=/dev/null kubectl version --client 2>/dev/null) || return 1
  [[ $theirs =~ v1\.([0-9]+) ]] && (((BASH_REMATCH[1] - ${ours%.*}) ** 2 <= 1))
}

# from_apt PACKAGE PROGRAM...
from_apt() {
  have "${@:2}" || system_packages+=("$1")
}

# conda_into PREFIX PACKAGE=VERSION...
conda_into() {
  local manager verb=create
  for manager in micromamba mamba conda ""; do
    if have "$manager"; then break; fi
  done
  [[ $manager ]] || die "Missing: ${*:2}. Install micromamba (https://mamba.readthedocs.io)," \
    "mamba or conda, and they will be fetched for you."
  echo "Installing ${*:2} from conda-forge into ${1#"$repository"/}"
  [[ ! -d $1/conda-meta ]] || verb=install
  "$manager" "$verb" --yes --quiet --prefix "$1" \
    --override-channels --channel conda-forge "${@:2}" >/dev/null
}

install_conda_packages() {
  conda_into "$tools/conda" "${conda_packages[@]}"
  for program in "${conda_programs[@]}"; do
    ln -sf "../conda/bin/$program" "$tools/bin/"
  done
}

# beside FOLDER PROGRAM PACKAGE=VERSION...: another version of what the tests run by default.
beside() {
  [[ -x $tools/$1/bin/$2 ]] || conda_into "$tools/$1" "${@:3}"
}

# other_kubernetes MINOR PROGRAM PART...
other_kubernetes() {
  local parts=("${@:3}")
  parts=("${parts[@]/#/kubernetes-}")
  beside "kubernetes-$1" "$2" "${parts[@]/%/=$1}"
}

install_system_packages() {
  have apt-get || die "Install the equivalents of Debian's ${system_packages[*]}, and try again."
  echo "Installing system packages with apt: ${system_packages[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq --no-remove --no-install-recommends \
    "${system_packages[@]}" >/dev/null
}

# Where this machine gets Debian from, if it does.
debian_mirror() {
  grep -qsx ID=debian /etc/os-release || return 1
  # shellcheck disable=SC2016 # These are apt's variables.
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk '$1 !~ /-/ && $2 ~ /debian\/$/ && !found++ { print $2 } END { exit !found }'
}

# extract FOLDER SUITE PACKAGE...: the files of Debian's packages, or with no SUITE, of this
# machine's own. Installing them would start services. With lists of its own, apt needs no root
# and changes nothing outside target/.
extract() (
  local folder=$1 suite=$2 packages=("${@:3}")
  echo "Unpacking ${packages[*]} from ${suite:-this distribution}"
  rm -rf "$tools/apt"
  mkdir -p "$tools/apt/lists/partial" "$folder"
  cd "$tools/apt"
  local options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
    -o "APT::Sandbox::User=$(id -un)")
  if [[ $suite ]]; then
    local mirror keys=/usr/share/keyrings/debian-archive-keyring.gpg
    mirror=$(debian_mirror) || die "This machine has no Debian mirror to take $suite from."
    echo "deb [signed-by=$keys] $mirror $suite main" >sources.list
    options+=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-)
    packages=("${packages[@]/%//$suite}")
  fi
  apt-get "${options[@]}" update
  apt-get "${options[@]}" download "${packages[@]}"
  for package in *.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -rf "$tools/apt"
)

# unpack FOLDER SUITE PACKAGE...: only their programs.
unpack() {
  extract "$tools/unpacked" "${@:2}"
  mkdir -p "$1"
  mv "$tools"/unpacked/usr/bin/* "$1/"
  rm -rf "$tools/unpacked"
}

# Of the kernel's modules it keeps those for networks, file systems and QEMU's devices.
install_kernel() {
  local vm=$tools/vm image modules
  [[ ! -e $vm/done ]] || return 0
  debian_mirror >/dev/null || die "The kernel for QEMU comes from Debian, which this machine is not."
  image=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  extract "$vm" "" "$image" busybox-static
  [[ ! -d $vm/usr/lib/modules ]] || mv "$vm"/usr/{bin,lib} "$vm/"
  modules=$(echo "$vm"/lib/modules/*)
  find "$modules/kernel" -type f -regextype posix-extended \
    ! -regex '.*/kernel/(net|lib|crypto|drivers/virtio|fs/(9p|fscache|netfs|overlayfs))/.*|.*/(veth|tun)\.ko.*' -delete
  "$vm/bin/busybox" depmod -b "$vm" "${modules##*/}"
  touch "$vm/done"
}

# conda-forge's etcd ends at 3.4, which is the last resort.
install_etcd() {
  if have etcd etcdctl && [[ $(etcd --version) != *"Version: 3.4."* ]]; then return; fi
  if debian_mirror >/dev/null; then
    unpack "$tools/bin" trixie etcd-server etcd-client
  else
    from_conda etcd=3.4.16 etcd etcdctl
  fi
}

# conda-forge's Prometheus lacks promtool.
install_prometheus() {
  if have prometheus promtool; then return; fi
  have apt-get dpkg-deb ||
    die "Missing: prometheus and promtool. Put them on PATH (https://prometheus.io/download)."
  unpack "$tools/bin" "" prometheus
}

# It has a target folder of its own, since Cargo would take its files for this checkout's.
build_release() (
  local folder=$tools/release
  [[ ! -x $folder/bin/stretchplane || $(<"$folder/commit") != "$release" ]] || return 0
  git -C "$repository" cat-file -e "$release^{commit}" 2>/dev/null || return 0
  echo "Building the release, commit $release, into target/tools/release"
  rm -rf "$folder"
  mkdir -p "$folder"
  cd "$folder"
  git -C "$repository" archive "$release" | tar --extract
  echo "$release" >commit
  CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0 \
    cargo build --quiet --locked --bin stretchplane --target-dir target
  install -D target/debug/stretchplane bin/stretchplane
  rm -rf target
)

# Standard output belongs to whatever needed the tools.
exec >&2
mkdir -p "$tools/bin"
for set; do
  case $set in
  clusters)
    from_conda "kubernetes-server=$kubernetes" kube-apiserver kube-controller-manager
    kubectl_fits || need_conda "kubernetes-client=$kubernetes" kubectl
    from_conda kubernetes-helm=4.2.0 helm
    from_conda seaweedfs=4.18 weed
    install_etcd
    [[ -z ${KUBERNETES-} ]] || other_kubernetes "$KUBERNETES" kubectl server client
    [[ -z ${DEBIAN-} || -x $tools/debian-$DEBIAN/bin/etcd ]] ||
      unpack "$tools/debian-$DEBIAN/bin" "$DEBIAN" etcd-server etcd-client prometheus promtool
    ;;
  older)
    other_kubernetes 1.30 kubectl server client
    beside helm-3 helm kubernetes-helm=3.14.4
    beside etcd-3.4 etcd etcd=3.4.16
    ;;
  newer)
    debian_mirror >/dev/null || continue
    [[ -x $tools/etcd-newer/bin/etcd ]] || unpack "$tools/etcd-newer/bin" sid etcd-server etcd-client
    ;;
  patroni)
    beside patroni postgres postgresql=18 psycopg2 python=3.13 pip
    [[ -x $tools/patroni/bin/patroni ]] || "$tools/patroni/bin/pip" install --quiet --root-user-action=ignore 'patroni[etcd3]==4.1.6'
    ;;
  postgres)
    beside postgres-18 postgres postgresql=18
    beside postgres-16 postgres postgresql=16
    ;;
  vm)
    from_apt qemu-system-x86 qemu-system-x86_64
    install_kernel
    ;;
  release) build_release ;;
  stores)
    from_conda age=1.3.1 age age-keygen
    from_conda nodejs=20 node npm
    from_conda openssl=3 openssl
    npm_packages+=(azurite@3.35.0)
    ;;
  monitoring)
    from_conda lua=5.4.8 lua
    install_prometheus
    ;;
  pods)
    [[ $(uname) == Linux && $EUID == 0 ]] || continue
    unshare --net --mount --pid --fork true 2>/dev/null || continue
    from_conda "kubernetes-server=$kubernetes" kube-scheduler
    from_conda "kubernetes-node=$kubernetes" kubelet kube-proxy
    [[ -z ${KUBERNETES-} ]] || other_kubernetes "$KUBERNETES" kubelet node
    from_conda coredns=1.8.4 coredns
    from_apt containerd containerd ctr
    from_apt runc runc
    from_apt nftables nft
    from_apt iproute2 ip
    from_apt socat socat
    [[ -x /opt/cni/bin/ptp ]] || from_apt containernetworking-plugins /usr/lib/cni/ptp
    ;;
  lint)
    from_conda shellcheck=0.11.0 shellcheck
    from_conda actionlint=1.7.12 actionlint
    from_conda lua-language-server=3.17.1 lua-language-server
    ;;
  dist)
    from_conda kubernetes-helm=4.2.0 helm
    from_conda jq=1 jq
    ;;
  publish)
    from_conda crane=0.21.6 crane
    from_conda cosign=3.0.4 cosign
    ;;
  audit) from_conda cargo-deny=0.19.0 cargo-deny ;;
  *) die "There is no set of tools called $set." ;;
  esac
done

((${#conda_packages[@]} == 0)) || install_conda_packages
((${#system_packages[@]} == 0)) || install_system_packages
for package in "${npm_packages[@]}"; do
  folder=$tools/${package%@*}
  [[ ! -d $folder/node_modules/.bin ]] || continue
  echo "Installing $package from npm into ${folder#"$repository"/}"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" "$package"
done
