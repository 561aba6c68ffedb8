#!/usr/bin/env bash
# Usage: isolated.sh SECONDS COMMAND...
# Runs a command with no network but loopback, since Beam's and Flink's servers listen on every
# interface and check no credentials. When it ends, fails or runs out of time, the kernel stops
# every process that it started.
set -euo pipefail
namespaces=(--net --uts --pid --fork --kill-child --mount-proc)
[[ $(id -u) == 0 ]] || namespaces+=(--map-root-user)

if ! unshare "${namespaces[@]}" true; then
  echo "This needs Linux, unshare (util-linux), and root or unprivileged user namespaces." >&2
  exit 1
fi

# Raises lo (SIOCSIFFLAGS, IFF_UP) without needing iproute2. Java looks up the host's name, whose
# usual address does not exist in there.
prepare='import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
socket.sethostname("localhost")'

export NO_GCE_CHECK=true
# The last `exit` keeps bash as process 1, where it reaps orphans.
exec unshare "${namespaces[@]}" bash -c \
  'python3 -c "$0" && timeout --foreground --verbose --kill-after=10 "$@"; exit' "$prepare" "$@"
