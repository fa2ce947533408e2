# How a solution is judged. The task was checked with these same functions when it was mined.
start=refs/benchgate/start
results=/tmp/benchgate-results

# lay_out PATCH: makes /repo the start, with the source changes of PATCH and with the hidden tests.
lay_out() {
  cd /repo || return
  tree=$(
    export GIT_INDEX_FILE=/tmp/benchgate-index
    # An index that lacks the files' sizes and dates would make `git reset` read every file.
    cp .git/index "$GIT_INDEX_FILE" && git read-tree --reset $start &&
      { [ ! -s "$1" ] || git apply --cached --whitespace=nowarn "$1"; } &&
      sed 's/^/:(glob)/' /tests/protected.txt | tr '\n' '\0' | xargs -0 git reset -q $start -- &&
      { [ ! -s /tests/tests.patch ] || git apply --cached --whitespace=nowarn /tests/tests.patch; } &&
      git write-tree
  ) || return
  git ls-files -z --others --directory --exclude-from=.git/info/installed | xargs -0 rm -rf --
  git read-tree --reset -u "$tree" || return

  # Rust keeps tests inside its source files. Those of a file that the solution changed are put back.
  sed 's/^/:(glob,exclude)/' /tests/protected.txt | tr '\n' '\0' |
    xargs -0 git diff-tree -r -z --name-only --diff-filter=AM $start "$tree" -- '*.rs' | tr '\0' '\n' |
    while read -r file; do
      git show "$start:$file" 2> /dev/null | awk -v keep=1 -f /tests/inline-tests.awk > /tmp/benchgate-tests
      replace_tests "$file" /tmp/benchgate-tests
    done
  [ ! -d /tests/appended ] || (cd /tests/appended && find . -type f) | while read -r file; do
    replace_tests "$file" "/tests/appended/$file"
  done
}

replace_tests() {
  mkdir -p "$(dirname "$1")"
  { [ ! -f "$1" ] || awk -v keep=0 -f /tests/inline-tests.awk < "$1"; cat "$2"; } > /tmp/benchgate-file
  cat /tmp/benchgate-file > "$1"
}

# run_tests SECONDS SEED: prints "pass NAME" or "fail NAME" for each test. Returns 1 if time ran out.
run_tests() {
  cd /repo || return
  rm -rf $results
  mkdir -p $results
  : > $results/began
  running=" $(echo /proc/[0-9]*) "
  PYTHONHASHSEED=$2 NO_COLOR=1 CI=true GOPROXY=off GOFLAGS="${GOFLAGS:-} -v -count=1" \
    PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --junitxml=$results/pytest.xml -o junit_family=xunit2 --color=no \
      --tb=line --maxfail=0 --continue-on-collection-errors" \
    timeout -s KILL "$1" bash /tests/run.sh < /dev/null > $results/log 2>&1
  status=$?
  for process in /proc/[0-9]*; do
    case $running in *" $process "*) ;; *) kill -9 "${process#/proc/}" 2> /dev/null ;; esac
  done
  [ $status -ne 137 ] || return 1
  [ -f $results/pytest.xml ] ||
    find . -name .git -prune -o -name node_modules -prune -o -name '*.xml' -newer $results/began -type f \
      -exec cat {} + > $results/found.xml
  if cat $results/*.xml | grep -q '<testcase'; then
    cat $results/*.xml | LC_ALL=C awk -v RS='<' -v format=junit -f /tests/results.awk
  else
    LC_ALL=C awk -v format=text -f /tests/results.awk $results/log
  fi
}
