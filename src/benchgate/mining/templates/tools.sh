# Installs what an image lacks of what Harbor, the agents and the verifier need, since a task has no network.
lacking() {
  for program in bash git tmux socat; do command -v "$program" > /dev/null || printf '%s ' "$program"; done
}
if [ -n "$(lacking)" ]; then
  packages="$(lacking)"
  if command -v apt-get > /dev/null; then
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends $packages asciinema procps || true
    rm -rf /var/lib/apt/lists/*
  elif command -v apk > /dev/null; then
    apk add --no-cache $packages asciinema procps || true
  elif command -v dnf > /dev/null; then
    dnf install -qy $packages findutils tar procps-ng || true
  fi
fi
for program in bash git awk find tar timeout xargs; do
  command -v "$program" > /dev/null || { echo "The image has no $program, and it cannot be installed."; exit 1; }
done
[ -z "$(lacking)" ] || echo "benchgate: lacks $(lacking)"
