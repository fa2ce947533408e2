# Searches an image for copies of a project. Reads file names, and prints a tar file of all files with those names.
# `stores.txt` in it lists those of the commits in $@ that some git repository in the image has.
set -f
commits=$*
set --
while read -r name; do set -- "$@" -o -name "$name"; done
find / -xdev \( -path /usr/share/doc -o -path /usr/share/man -o -path /usr/share/locale \) -prune -o \
  -type f -size -2000k \( -name HEAD "$@" \) -print > /tmp/found 2> /dev/null
sed -n 's|/HEAD$||p' /tmp/found | while read -r store; do
  [ ! -d "$store/objects" ] || printf '%s\n' $commits | git --git-dir="$store" cat-file --batch-check 2> /dev/null |
    awk -v store="$store" '$2 == "commit" { print $1, store }'
done > /stores.txt
# The repository's own files are replaced when a task starts.
(cd /repo && git ls-files -z | tr '\0' '\n' | awk -v root="$(pwd -P)" '{ print root "/" $0 }') > /tmp/tracked
{ echo /stores.txt; awk 'NR == FNR { tracked[$0]; next } !($0 in tracked)' /tmp/tracked /tmp/found; } |
  tar -cf - -T - 2> /dev/null
