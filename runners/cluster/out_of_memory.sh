# Sourced after a process on a node, with $1 its exit code. Prints `oom` if it failed and the kernel has killed
# something in this job for passing its memory limit.
if [ "$1" != 0 ] && [ "$1" != last ]; then
    group=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
    if [ -z "$group" ]; then
        group=$(sed -n 's/^0:://p' /proc/self/cgroup)
        counts=/sys/fs/cgroup$group/memory.events
    elif [ -d "/sys/fs/cgroup/memory$group" ]; then
        counts=/sys/fs/cgroup/memory$group/memory.oom_control
    else
        counts=/sys/fs/cgroup/memory/memory.oom_control
    fi
    case $group in
        *.service) ;; # a Slurm without limits, where the count would be that of everybody's jobs
        *) ! grep -qs '^oom_kill [1-9]' "$counts" || echo oom ;;
    esac
fi
