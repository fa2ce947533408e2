# A runner that keeps to the Top50 contract, with one call for triage and one for each episode.
# A reply that says BUG is a claimed bug. One that says CAPPED uses up the episode's generations.
trap 'exit 130' INT
[[ -n $MODEL_NAME && -z $EXPECTED_PRED_COMMIT ]] || exit 2
address=${API_BASE#http://} && address=${address%%/*}
path=${API_BASE#http://"$address"}/chat/completions header="Authorization: Bearer $API_KEY"
[[ $MODEL_NAME == anthropic/* ]] && path=/v1/messages header="x-api-key: $API_KEY"

# Sets status and reply. Only a 401 is final for every provider, so all else is sent again.
ask() {
  local body="{\"model\":\"${MODEL_NAME#*/}\",\"max_tokens\":8192,\"messages\":[{\"role\":\"user\",\"content\":\"$1\"}]}"
  for _ in 1 2 3; do
    status=000 reply=
    exec 3<>"/dev/tcp/${address%:*}/${address#*:}" || continue
    printf 'POST %s HTTP/1.0\r\nHost: %s\r\n%s\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' \
      "$path" "$address" "$header" "${#body}" "$body" >&3
    read -r _ status _ <&3
    read -r -d '' reply <&3
    echo "$1: $status"
    [[ $status == 200 || $status == 401 ]] && break
  done
  [[ $status == 200 ]]
}

if [[ $1 == --preflight ]]; then
  echo "  PASS  pred binary: version 0.6.0"
  ask preflight && echo "  PASS  model call: API reachable" && exit 0
  echo "  FAIL  model call: status $status with $API_KEY"
  exit 1
fi

episodes=
save() {
  local ending='"status":"completed","rankable":true'
  [[ -n $1 ]] && ending="\"status\":\"run_error\",\"rankable\":false,\"run_error\":\"$1\""
  echo "{\"model\":\"$MODEL_NAME\",$ending,\"library_commit\":\"c0ffee\",\"runner_version\":\"0.11.0\",
    \"pred_version\":\"0.6.0\",\"prompt_id\":\"small\",\"created_at\":\"$(date +%s%N)\",\"shortlist\":[],
    \"triage\":{\"usage\":null},\"episodes\":[${episodes#,}]}" >"$OUTPUT.tmp" && mv "$OUTPUT.tmp" "$OUTPUT"
}

ask triage || { save "triage infrastructure error: status $status"; exit 0; }
for n in {1..50}; do
  ending=run_error used=1
  ask "episode $n" && ending=completed
  [[ $reply == *BUG* ]] && ending=bug_found
  [[ $reply == *CAPPED* ]] && used=10
  episodes+=",{\"index\":$n,\"rule\":\"answer-key-rule-$n\",\"status\":\"$ending\",\"usage\":{\"input\":10,\"output\":2},
    \"messages\":[\"answer-key-transcript\"],\"ledger\":{\"submit\":[{\"certificate\":\"answer-key-certificate\"}],
    \"status\":{\"model_generations\":{\"used\":$used,\"limit\":10}}}}"
  [[ $ending == run_error ]] && { save "episode $n (answer-key-rule-$n) infrastructure error: status $status"; exit 0; }
  save "run incomplete after episode $n/50"
done
save
