# Puts the repository's files in /repo and runs the project's set-up there.
if [ -f "$INPUTS/in-place" ] && [ "$PWD" != / ] && [ -e "$(cat "$INPUTS/in-place")" ]; then
  # The user's Dockerfile has copied these files here, and may have installed them.
  [ "$PWD" = /repo ] || { rm -rf /repo; ln -s "$PWD" /repo; }
else
  cd /
  rm -rf /repo
  mkdir /repo
fi
cd /repo
rm -rf .git
tar -xof "$INPUTS/snapshot.tar"
git init -q
mkdir -p .git/info
cp "$INPUTS/attributes" .git/info/attributes
git config user.name Developer
git config user.email developer@localhost
git config gc.auto 0
git config core.logAllRefUpdates false
# An image's layers keep neither inodes nor change times, and git would read every file again.
git config core.checkStat minimal
git config core.trustctime false
git config --global --add safe.directory '*'
git update-index --add -z --stdin < "$INPUTS/paths"

sh -e "$INPUTS/setup.sh"

git update-index -q --refresh || true
git checkout-index --all --force --index
git clean -qfdx -- '*__pycache__*' ':!.venv' ':!venv'
# What the set-up has left beside the repository's files stays there, and is no part of a solution.
git ls-files -z --others --directory | tr '\0' '\n' | sed 's/[][*?\\]/\\&/g; s|^|/|' > .git/info/installed
{ cat .git/info/installed; printf '%s\n' __pycache__/ .pytest_cache/; } > .git/info/exclude
sh "$INPUTS/start.sh" "$INPUTS/no.patch"

# A login shell, such as an agent's terminal, would lose the image's PATH.
mkdir -p /etc/profile.d
echo "export PATH='$PATH'" > /etc/profile.d/benchgate.sh
