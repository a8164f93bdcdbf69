#!/bin/sh
# Installs the named programs, which tests start, unless they are here already.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

missing=""
for name in "$@"; do
    case $name in
    postgresql) has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql" ;;
    pgbouncer) has pgbouncer || [ -x /usr/sbin/pgbouncer ] || missing="$missing pgbouncer" ;;
    bubblewrap) has bwrap || missing="$missing bubblewrap" ;;
    slirp4netns) has slirp4netns || missing="$missing slirp4netns" ;;
    iptables) has iptables || [ -x /usr/sbin/iptables ] || missing="$missing iptables" ;;
    git) has git || missing="$missing git" ;;
    gcc) has gcc || missing="$missing gcc libc6-dev" ;;
    redis) has redis-server || missing="$missing redis-server" ;;
    systemd) has systemd-analyze || missing="$missing systemd" ;;
    chromium) has chromium || has chromium-browser || has google-chrome || missing="$missing chromium fonts-liberation" ;;
    *) echo "Unknown program: $name" >&2; exit 2 ;;
    esac
done
[ -n "$missing" ] || exit 0

echo "Installing$missing"
if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
    echo "There is no apt-get here. Install$missing, put them on the PATH, and try again." >&2
    exit 1
fi
