# Runs in a sandbox while a change is checked. It reads a tar file of $1 bytes, and then one request a line.
head -c "$1" | tar -xof - -C / && sh /environment/start.sh /environment/start.patch || exit
. /tests/verify.sh
echo "end 0"
while read -r request first second; do
  case $request in
    lay_out) lay_out "$first" < /dev/null 2>&1 ;;
    run_tests)
      run_tests "$first" "$second" < /dev/null
      ended=$?
      {
        grep -aiE 'error|undefined|not |cannot|unknown|no ' $results/log | awk '!seen[$0]++' | head -n 200
        tail -n 3 $results/log
      } | cut -c 1-400 | awk '{ print "log " $0 }'
      (exit $ended)
      ;;
  esac
  echo "end $?"
done
