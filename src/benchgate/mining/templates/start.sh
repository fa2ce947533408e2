#!/bin/sh
# Usage: start.sh PATCH
# Brings /repo to where the task starts, as one commit with no history. Then removes PATCH and itself.
set -eu
cd /repo
git update-index -q --refresh || true
[ ! -s "$1" ] || git apply --index --whitespace=nowarn "$1"
export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
start=$(git commit-tree -m "Start" "$(git write-tree)")
git update-ref HEAD "$start"
git update-ref refs/benchgate/start "$start"
git prune --expire=now
rm -f "$1" "$0"
