# Reads a test run's JUnit XML or its output, and prints "pass NAME" or "fail NAME" for each test.
# A name that failed once has failed. One that passed several times is numbered.
function record(name, is_pass) {
  gsub(/[\t\r\n]/, " ", name)
  gsub(/^ +| +$/, "", name)
  if (is_pass) passes[name]++
  else failures[name] = 1
}
function attribute(key) {
  if (!match($0, "[ \t\n]" key "=\"[^\"]*\"")) return ""
  return substr($0, RSTART + length(key) + 3, RLENGTH - length(key) - 4)
}

format == "junit" {
  if ($0 ~ /^testcase[ \t\n]/) {
    test = attribute("classname") "." attribute("name")
    state = $0 ~ /\/>[ \t\r\n]*$/ ? "" : "pass"
    if (state == "") record(test, 1)
  } else if (state != "" && $0 ~ /^(failure|error)[ \t\n\/>]/) state = "fail"
  else if (state == "pass" && $0 ~ /^skipped[ \t\n\/>]/) state = "skip"
  else if ($0 ~ /^\/testcase/) {
    if (state == "pass" || state == "fail") record(test, state == "pass")
    state = ""
  }
  next
}

{ gsub(/\033\[[0-9;]*m|\r/, ""); name = $0 }

# Go
/^ *--- (PASS|FAIL): / { sub(/^ *--- [A-Z]+: /, "", name); sub(/ \([0-9.]+s\)$/, "", name); record(name, $2 == "PASS:"); next }

# Cargo. Tests in documentation are part of the source, so they do not count.
/^test .* \.\.\. (ok|FAILED)$/ {
  sub(/^test /, "", name); sub(/ \.\.\. [a-zA-Z]+$/, "", name)
  if (name !~ /\(line [0-9]+\)/) record(name, $NF == "ok")
  next
}

# unittest, whose verdict may come some lines after the name
/^(FAIL|ERROR): [^ ]+ \([^ ]+\)/ { record($2 " " $3, 0); next }
/^[A-Za-z_][A-Za-z0-9_]* \([A-Za-z_][^ ]*\)( \.\.\. .*)?$/ { running = $1 " " $2 }
running != "" && /(^|\.\.\. )ok$/ { record(running, 1); running = ""; next }

# TAP. tape names a group of assertions in a comment.
/^ *# Subtest/ { has_subtests = 1; group = "" }
/^# / && !has_subtests { group = substr($0, 3) ": " }
/^ *(not )?ok( [0-9]+| -|$)/ {
  if (tolower($0) ~ /# *(skip|todo)/) next
  sub(/^ *(not )?ok( [0-9]+)?( -)?/, "", name); sub(/ # time=.*/, "", name); sub(/^ /, "", name)
  record(group (name == "" ? "test " $NF : name), $1 == "ok")
  next
}

# Jest, and the usual reporters of Mocha and Node
/^ *(✓|✔|√|✕|✖|✗|×) / {
  sub(/^ *[^ ]+ /, "", name); sub(/ \([0-9.]+ ?m?s\)$/, "", name)
  record(name, $1 == "✓" || $1 == "✔" || $1 == "√")
  next
}

# CTest
/^ *[0-9]+\/[0-9]+ +Test +#[0-9]+: / {
  sub(/^[^:]*: /, "", name); sub(/ \.+.*/, "", name)
  record(name, $0 ~ / Passed /)
  next
}

# Automake, and scripts that print "PASS: name"
/^(PASS|FAIL)(ED)?:? [^ (]/ {
  sub(/^[^ ]+ /, "", name); sub(/ \([0-9.]+ ?m?s\)$/, "", name)
  record(name, $1 ~ /^PASS/)
}

END {
  for (name in failures) print "fail " name
  for (name in passes)
    if (!(name in failures))
      for (n = 1; n <= passes[name]; n++) print "pass " name (n > 1 ? " (" n ")" : "")
}
