# With keep=1, prints a Rust file's top-level test modules. With keep=0, prints all the rest.
{ line = $0; sub(/\r$/, "", line) }
inside { if (keep) print; if (line == "}") inside = 0; next }
line == "#[cfg(test)]" || (attributes != "" && line ~ /^#\[/) { attributes = attributes $0 "\n"; next }
attributes != "" && line ~ /^(pub[^ ]* )?mod [A-Za-z0-9_]+(;| ?[{][}]?)$/ {
  if (keep) print attributes $0
  inside = line ~ /[{]$/
  attributes = ""
  next
}
{ if (!keep) print attributes $0; attributes = "" }
