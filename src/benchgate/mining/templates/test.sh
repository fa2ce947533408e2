#!/bin/bash
# Gives 1 if every test in expected.txt passes with the agent's changes to the source, and otherwise 0.
. /tests/verify.sh
expected=$(cat /tests/expected.txt)
seconds=$(cat /tests/seconds.txt)
rm /tests/expected.txt # so that the code under test cannot read it out

reward=0
if ! lay_out /benchgate/private-change.patch; then
  echo "The agent's changes cannot be applied."
elif ! found=$(run_tests "$seconds" 1); then
  echo "The tests did not end within $seconds seconds."
elif grep -q '^pass .*test_control_must_fail' <<< "$found"; then
  echo "A test that must fail was reported to pass."
else
  missing=$(LC_ALL=C comm -23 <(LC_ALL=C sort -u <<< "$expected") <(sed -n 's/^pass //p' <<< "$found" | LC_ALL=C sort -u))
  if [ -n "$expected" ] && [ -z "$missing" ]; then reward=1; else printf 'These did not pass:\n%s\n' "$missing"; fi
fi
[ ! -f $results/log ] || tail -n 200 $results/log

rm -rf /logs/verifier/reward.*
echo $reward > /logs/verifier/reward.txt
