#!/bin/sh
# A one-node Slurm on loopback that lives wholly in FOLDER. Needs Debian's slurm-wlm and munge.
#   tests/slurm.sh start FOLDER && export SLURM_CONF=FOLDER/slurm.conf
#   tests/slurm.sh stop FOLDER
set -eu
[ $# -eq 2 ] || { echo "usage: $0 start|stop FOLDER" >&2; exit 2; }
mkdir -p "$2"
folder=$(cd "$2" && pwd)
export PATH="$PATH:/usr/sbin" SLURM_CONF="$folder/slurm.conf"

within_ten_seconds() {
    for _ in $(seq 100); do
        if "$@"; then return 0; fi
        sleep 0.1
    done
    return 1
}
node_is_idle() { [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; }
queue_is_empty() { [ -z "$(squeue --noheader 2>/dev/null)" ]; }
# The command line tells our daemon from a later process that got the same id.
is_running() { grep -qsF "$folder/" "/proc/$1/cmdline"; }
has_ended() { ! is_running "$1"; }

start() {
    # Slurm can only be told to listen on the address of the host's name.
    python3 -c 'import socket, sys; sys.exit(not socket.gethostbyname(socket.gethostname()).startswith("127."))' ||
        { echo "The name of this host does not resolve to loopback, so Slurm would listen on the network." >&2; exit 3; }
    set -- $(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(one.getsockname()[1] for one in held), socket.gethostbyname(socket.gethostname()))')
    mkdir -p "$folder/state" "$folder/spool"
    (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
    cat >"$SLURM_CONF" <<EOF
ClusterName=carstudy
SlurmctldHost=$(hostname -s)($3)
SlurmctldPort=$1
SlurmdPort=$2
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits until its old credential has expired.
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=$3 CPUs=4
PartitionName=local Nodes=ALL Default=YES State=UP
EOF
    munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munged.pid" \
        --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
    slurmctld -c -f "$SLURM_CONF"
    slurmd -f "$SLURM_CONF"
    within_ten_seconds node_is_idle || { echo "Slurm did not start. See the logs in $folder." >&2; stop; exit 1; }
}

stop() {
    if [ -f "$folder/slurmctld.pid" ] && is_running "$(cat "$folder/slurmctld.pid")"; then
        scancel --partition=local || true
        within_ten_seconds queue_is_empty || true
    fi
    for daemon in slurmd slurmctld munged; do
        if pid=$(cat "$folder/$daemon.pid" 2>/dev/null) && is_running "$pid"; then
            kill "$pid"
            within_ten_seconds has_ended "$pid" || kill -9 "$pid"
        fi
    done
}

case $1 in
start | stop) "$1" ;;
*) echo "usage: $0 start|stop FOLDER" >&2; exit 2 ;;
esac
