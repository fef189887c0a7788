#!/usr/bin/env bash
# vm.sh COMMAND...
#
# Runs a command under Debian's stock kernel, which has only cgroup v2, in a machine that QEMU
# emulates. That machine has no network. It sees this one's files, and can change only target/lab.
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
vm=$repository/target/tools/vm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$repository/target/lab" "$work"/initramfs/{bin,host,changes,root,lib}
results=$(mktemp -d "$repository/target/lab/vm-XXXX")

cp "$vm/bin/busybox" "$work/initramfs/bin/"
ln -s busybox "$work/initramfs/bin/modprobe"
cp -R "$vm/lib/modules" "$work/initramfs/lib/"

cat >"$work/initramfs/init" <<INIT
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin 2>/dev/null
for module in virtio_pci 9pnet_virtio 9p overlay; do modprobe \$module; done
share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o \$share,ro,cache=loose host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /root
mount -t 9p -o \$share lab '/root$repository/target/lab'
for kind in proc:proc sysfs:sys cgroup2:sys/fs/cgroup devtmpfs:dev tmpfs:run tmpfs:tmp; do
  mount -t \${kind%:*} none /root/\${kind#*:}
done
ln -s /proc/self/fd /root/dev/fd
for stream in 0:in 1:out 2:err; do ln -s fd/\${stream%:*} /root/dev/std\${stream#*:}; done
mkdir -p /root/lib/modules /root/dev/pts /root/dev/shm /root/run/boot
mount -t devpts devpts /root/dev/pts
cp -R /lib/modules /root/lib/
cp -d /bin/busybox /bin/modprobe /command /root/run/boot/
echo /run/boot/modprobe >/root/proc/sys/kernel/modprobe
ip link set lo up
exec switch_root /root /bin/bash /run/boot/command
INIT
chmod +x "$work/initramfs/init"
cat >"$work/initramfs/command" <<COMMAND
cd ${PWD@Q}
PATH=${PATH@Q} ${*@Q}
echo \$? >${results@Q}/status
exec /run/boot/busybox poweroff -f
COMMAND
(cd "$work/initramfs" && find . | "$vm/bin/busybox" cpio -o -H newc 2>/dev/null) >"$work/initramfs.cpio"

# With -icount the guest's clock counts instructions, so its deadlines hold however slow the emulation is.
timeout 2h qemu-system-x86_64 -nodefaults -display none -serial stdio -no-reboot -nic none \
  -accel tcg -icount shift=0 -rtc clock=vm -cpu Nehalem -m 6G \
  -kernel "$vm"/boot/vmlinuz-* -initrd "$work/initramfs.cpio" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off cgroup_no_v1=all' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs "local,path=$repository/target/lab,mount_tag=lab,security_model=none" </dev/null

status=$(cat "$results/status" 2>/dev/null || echo 1)
rm -rf "$results"
exit "$status"
