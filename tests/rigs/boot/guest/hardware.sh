# Runs early in every boot of the guest.
grep -q rig.scenario= /proc/cmdline

# The guest has no way out, so this address is its own loopback and nothing else.
ip link set lo up
ip address add 169.254.169.254/32 dev lo
if address=$(grep -Po 'rig.address=\K\S+' /proc/cmdline); then
  modprobe virtio_net
  ip address add "$address/24" dev eth0
  ip link set eth0 up
  for gpu in 0 1 2 3 4 5 6 7; do mknod -m 666 /dev/nvidia$gpu c 240 $gpu; done
  install -D /rig/mirror/key.gpg /usr/share/keyrings/microsoft-prod.gpg
fi

if grep -q rig.scenario=head /proc/cmdline; then
  # Azure can run the extension before cloud-init has installed anything.
  systemd-run --unit rig-extension --no-block --property DefaultDependencies=no \
    sh -c 'sh /rig/extension.sh >/run/extension.log 2>&1'
  exit # it has no GPUs and no NVMe
fi

cp -r /rig/h100/opt /
install /rig/nvidia-smi /usr/local/bin/
ln -sf /bin/echo /usr/local/bin/py-spy # the guest has no index, and no job hangs in it
install /bin/sleep /usr/local/bin/nv-fabricmanager
systemd-run --unit nvidia-fabricmanager --no-block --property DefaultDependencies=no \
  nv-fabricmanager infinity
if grep -q rig.scenario=failing_mkfs /proc/cmdline; then
  install /rig/failing-mkfs /usr/local/sbin/mkfs.xfs
fi

# QEMU cannot set an NVMe model, so the kernel serves the disks to itself under Azure's.
modprobe -a nvmet-tcp nvme-tcp loop
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
cd /sys/kernel/config/nvmet
mkdir ports/1
echo tcp >ports/1/addr_trtype
echo ipv4 >ports/1/addr_adrfam
echo 127.0.0.1 >ports/1/addr_traddr
echo 4420 >ports/1/addr_trsvcid
for disk in /sys/block/vd*; do
  name=$(cat "$disk/serial")
  case $name in local*) ;; *) continue ;; esac
  subsystem=$PWD/subsystems/$name
  mkdir "$subsystem" "$subsystem/namespaces/1"
  echo 1 >"$subsystem/attr_allow_any_host"
  echo "Microsoft NVMe Direct Disk" >"$subsystem/attr_model"
  # The offset hides the content from anything that looks at the backing disk.
  loop=$(losetup --find --show --offset 16M "/dev/${disk##*/}")
  printf %s "$loop" >"$subsystem/namespaces/1/device_path"
  echo 1 >"$subsystem/namespaces/1/enable"
  ln -s "$subsystem" ports/1/subsystems/
  echo "transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=$name" >/dev/nvme-fabrics
done
