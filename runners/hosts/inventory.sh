#!/bin/sh
# Lists what a host has, for inventory.py and the table of processors to read.
echo "arch $(uname -m)"
echo "cores $(env -u OMP_NUM_THREADS nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
awk '/^Cpus_allowed_list/ { print "allowed", $2 }' /proc/self/status 2>/dev/null
awk -F': ' '/^(model name|CPU part)/ { print "cpu", $2; exit }' /proc/cpuinfo 2>/dev/null ||
    echo "cpu $(sysctl -n machdep.cpu.brand_string 2>/dev/null)"
if [ -r /proc/meminfo ]; then awk '/^MemTotal/ { print "kib", $2 }' /proc/meminfo
else echo "kib $(($(sysctl -n hw.memsize) / 1024))"; fi
address=$(echo "$SSH_CONNECTION" | cut -d' ' -f3)
# Through a tunnel we arrive on loopback, where no peer could follow.
case $address in 127.* | ::1) address=$(hostname -I 2>/dev/null | cut -d' ' -f1) ;; esac
echo "address $address"
printf '%s\n' "temp $TMPDIR"
[ -z "${CUDA_VISIBLE_DEVICES+set}" ] || echo "visible $CUDA_VISIBLE_DEVICES,"
nvidia-smi -L 2>/dev/null
ls -d /dev/neuron[0-9]* /dev/hl[0-9]* /dev/accel/accel[0-9]* 2>/dev/null
cat /sys/devices/virtual/neuron_device/neuron0/info/architecture/device_name 2>/dev/null | sed 's/^/neuron /'
ls -d /sys/module/habanalabs 2>/dev/null
true
