# Runs in the container that becomes an image. It reads a line of settings, and then a tar file with steps.sh.
set -e
read -r settings
eval "$settings"
export INPUTS=/tmp/benchgate
tar -xof - -C /
: > /run/benchgate/began
sh -e $INPUTS/steps.sh < /dev/null
rm -rf $INPUTS
[ -n "$CREDENTIALS" ] || exit 0
set -f
printf '%s\n' $CREDENTIALS > /run/benchgate/credentials
kept=$(find / -xdev -type f ! -path '/run/benchgate/*' \( -newer /run/benchgate/began -o -path '/repo/*' \) \
  -exec grep -lFf /run/benchgate/credentials {} + | head -n 3)
[ -z "$kept" ] || { echo "The build wrote a password of an index or a proxy to" $kept; exit 1; }
